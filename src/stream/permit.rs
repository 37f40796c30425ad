//! Admission for work that is not a stream.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use futures_util::Stream;
use futures_util::future::{self, Either};

use crate::registry::{Event, Site};
use crate::scope::{Entrance, Kind, Notice, ShutdownInProgress, Ticket};
use crate::stream::Tracked;
use crate::stream::ending::{Convert, Wrap};

/// Keeps a drain waiting, as an open stream does, until it is dropped or closed.
///
/// The manager cannot stop the work that a permit stands for. At the deadline it signals
/// [`closed`](Self::closed), and counts the permit as held until it is dropped. Clones share one
/// count.
///
/// ```
/// # async fn transaction() {}
/// # async fn run(streams: stream_shutdown::ShutdownManager) -> Result<(), stream_shutdown::ShutdownInProgress> {
/// let permit = streams.admit()?;
/// tokio::select! {
///     () = transaction() => Ok(()),
///     error = permit.closed() => Err(error),
/// }
/// # }
/// ```
#[derive(Clone)]
#[must_use = "the work stops counting when its permit is dropped"]
pub struct Permit(Arc<Shared>);

struct Shared {
    ticket: Ticket,
    /// A slot has room for one waker, and clones may have many waiters.
    closing: OnceLock<Arc<Event>>,
}

impl Permit {
    pub(crate) fn new(ticket: Ticket) -> Self {
        Self(Arc::new(Shared { ticket, closing: OnceLock::new() }))
    }

    pub(crate) fn child(&self, kind: Kind, site: Site) -> Result<Ticket, ShutdownInProgress> {
        let ticket = &self.0.ticket;
        ticket.scope().enter(Entrance::ChildOf(ticket), kind, site)
    }

    /// Gives back a permit uncounted, since a stream or a refusal is counted in its
    /// place. If someone has kept a clone, the permit stands for that work and does count.
    #[cfg(feature = "http")]
    pub(crate) fn retire(self) {
        if let Some(mut shared) = Arc::into_inner(self.0) {
            shared.ticket.set_outcome(crate::registry::Outcome::Superseded);
        }
    }

    #[cfg(feature = "axum")]
    pub(crate) fn scope(&self) -> &crate::scope::Scope {
        self.0.ticket.scope()
    }

    /// Like [`ShutdownManager::track`](crate::ShutdownManager::track), but admitted even while
    /// draining, until this permit is closed. The stream has the same deadline, and may outlive the
    /// permit.
    #[track_caller]
    pub fn track<S: Stream>(&self, stream: S) -> Tracked<S> {
        Tracked::new(stream, self.child(Kind::Stream, Location::caller()), Wrap)
    }

    /// Like [`track`](Self::track), for a stream with an error type of its own.
    #[track_caller]
    pub fn track_fallible<S, T, E>(&self, stream: S) -> Tracked<S, Convert>
    where
        S: Stream<Item = Result<T, E>>,
        E: From<ShutdownInProgress>,
    {
        Tracked::new(stream, self.child(Kind::Stream, Location::caller()), Convert)
    }

    /// Another permit, with a count of its own, even while draining.
    ///
    /// # Errors
    ///
    /// If this permit has been closed.
    #[track_caller]
    pub fn admit(&self) -> Result<Self, ShutdownInProgress> {
        self.child(Kind::Permit, Location::caller()).map(Self::new)
    }

    /// Whether the work should stop now.
    pub fn is_closed(&self) -> bool {
        self.0.ticket.is_closed()
    }

    /// Waits until the work should stop. A resume does not reopen a closed permit.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn closed(&self) -> ShutdownInProgress {
        let Shared { ticket, closing } = &*self.0;
        let closing = closing.get_or_init(Arc::default);
        let listener = closing.listen();
        if ticket.park(Waker::from(closing.clone())).is_pending() {
            listener.await;
        }
        ticket.error()
    }

    /// Waits until draining has begun, or this permit is closed, and says how long is left.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn draining(&self) -> Notice {
        let draining = std::pin::pin!(self.0.ticket.scope().draining());
        match future::select(draining, std::pin::pin!(self.closed())).await {
            Either::Left((notice, _)) => notice,
            Either::Right(_) => Notice::CLOSING,
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("scope", &self.0.ticket.scope().policy().name)
            .field("closed", &self.is_closed())
            .finish()
    }
}
