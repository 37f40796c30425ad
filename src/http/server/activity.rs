//! What a connection's requests tell the task that runs it, and when that task sends GOAWAY.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};

use super::Connections;
use crate::Stage;
use crate::http::ShutdownLayer;
use crate::registry::Listener;
use crate::scope::Scope;

/// A flag that publishes nothing but itself. Where one task must see another's, a wake-up orders them.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

/// Under tonic, one stands for all the connections of a generation.
pub(crate) struct Activity {
    pub(super) connections: Connections,
    pub(super) layer: ShutdownLayer,
    task: OnceLock<Waker>,
    has_served: Flag,
    has_refused: Flag,
    /// Absent where the framework owns the socket.
    #[cfg(feature = "hyper")]
    pub(super) http1: Option<super::hyper::Http1>,
}

impl Activity {
    pub(super) fn new(connections: Connections, layer: ShutdownLayer) -> Self {
        Self {
            connections,
            layer,
            task: OnceLock::new(),
            has_served: Flag::default(),
            has_refused: Flag::default(),
            #[cfg(feature = "hyper")]
            http1: None,
        }
    }

    #[inline]
    pub(super) fn scope(&self) -> &Scope {
        self.connections.manager().as_scope()
    }

    pub(super) fn wake(&self) {
        self.task.get().into_iter().for_each(Waker::wake_by_ref);
    }

    #[inline]
    pub(super) fn note_response(&self, is_refusal: bool) {
        if !is_refusal {
            self.has_served.set(true);
        } else if self.scope().stage() >= Stage::Draining {
            self.has_refused.set(true);
            self.wake();
        }
    }
}

/// Follows the manager for one connection. It must always be polled by the same task.
pub(super) struct Watcher {
    pub(super) activity: Arc<Activity>,
    changed: Listener,
    stage: Stage,
    drain_began: bool,
}

impl Watcher {
    pub(super) fn new(activity: Arc<Activity>) -> Self {
        let scope = activity.scope();
        Self { changed: scope.changed(), stage: scope.stage(), drain_began: false, activity }
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        self.activity.task.get_or_init(|| cx.waker().clone());
        while self.changed.poll_fired(cx).is_ready() {
            self.changed.rearm();
            let stage = self.activity.scope().stage();
            self.drain_began |= self.stage < Stage::Draining && stage >= Stage::Draining;
            self.stage = stage;
        }
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    /// A connection that was made during a drain is told to go only if it gets nothing but
    /// refusals. Each GOAWAY can cost a call, and a client that is being served would just return.
    #[inline]
    pub(super) fn owes_goaway(&self) -> bool {
        let Activity { has_served, has_refused, .. } = &*self.activity;
        self.drain_began || self.is_stopped() || (has_refused.get() && !has_served.get())
    }
}
