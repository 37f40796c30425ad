//! What a server tells its connections, and how they keep its shutdown draining.

use std::sync::{Arc, OnceLock, Weak};
use std::task::Wake;
use std::time::Duration;

use tokio::time::Instant;

use crate::registry::Event;
use crate::scope::{Hold, Scope};
use crate::sync::Mutex;

/// A client that has just used its connection may have another request on the way, and would not send
/// that again. So an HTTP/1 connection is closed only once it has been idle this long.
pub(super) const ONE_MORE_REQUEST: Duration = Duration::from_millis(250);

/// How long a distant client may take to act on what we have sent it, and to be heard again.
pub(super) const ROUND_TRIP: Duration = Duration::from_secs(1);

pub(crate) struct Port {
    pub(super) scope: Scope,
    /// It fires whenever HTTP/2 connections are to get GOAWAY, which includes when the port has closed.
    pub(super) go_away: Arc<Event>,
    closed_at: OnceLock<Instant>,
    /// All ways in share one hold, since making one takes the lock of the scope's tree.
    hold: Mutex<Weak<Hold>>,
}

impl Port {
    pub(super) fn new(scope: &Scope) -> Arc<Self> {
        let (go_away, closed_at, hold) = Default::default();
        Arc::new(Self { scope: scope.clone(), go_away, closed_at, hold })
    }

    /// Whatever may still bring a request keeps one of these. A shutdown goes on draining for it, so that
    /// no request is admitted only to be refused.
    pub(super) fn way_in(&self) -> Arc<Hold> {
        let shared = self.hold.lock().upgrade();
        shared.unwrap_or_else(|| {
            let hold = Arc::new(self.scope.hold());
            *self.hold.lock() = Arc::downgrade(&hold);
            hold
        })
    }

    #[cfg(feature = "hyper")]
    pub(super) fn closed_at(&self) -> Option<Instant> {
        self.closed_at.get().copied()
    }

    /// Tells the connections that the port has closed.
    pub(super) fn close(&self) {
        self.closed_at.get_or_init(Instant::now);
        self.go_away.wake_by_ref();
    }
}
