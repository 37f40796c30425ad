//! The one way to give up on a connection: its reads and writes fail from then on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use crate::registry::{Event, Listener};
use crate::scope::Scope;
use crate::sync::Mutex;

/// Cuts all the connections of one server, and counts those that its shutdown has cut.
#[derive(Debug)]
pub(super) struct ServerCut {
    scope: Scope,
    event: Arc<Event>,
    /// It has listened from the start, so a connection made after the cut is cut too.
    listener: Listener,
    count: Mutex<usize>,
}

impl ServerCut {
    pub(super) fn new(scope: &Scope) -> Arc<Self> {
        let event = Arc::<Event>::default();
        Arc::new(Self {
            scope: scope.clone(),
            listener: event.listen(),
            event,
            count: Mutex::new(0),
        })
    }

    /// Returns how many connections have been cut in the shutdown, now or one by one before.
    pub(super) fn cut(&self) -> usize {
        self.event.wake_by_ref();
        *self.count.lock()
    }
}

/// Cuts one connection.
#[derive(Debug)]
pub(super) struct Cut {
    server: Arc<ServerCut>,
    event: Arc<Event>,
    /// It is written only under the lock of the server's count.
    is_counted: AtomicBool,
}

impl Cut {
    pub(super) fn new(server: &Arc<ServerCut>) -> Arc<Self> {
        let (event, is_counted) = Default::default();
        Arc::new(Self { server: server.clone(), event, is_counted })
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.server.scope
    }

    /// Fires when the connection is cut. Call it before that can happen, and clone it later.
    pub(super) fn listen(&self) -> Listener {
        self.event.listen()
    }

    /// The server's cut reaches this connection until the listener is dropped.
    pub(super) fn follow_the_server(self: &Arc<Self>) -> Listener {
        let (mut listener, waker) = (self.server.listener.clone(), Waker::from(self.clone()));
        if listener.poll_fired(&mut Context::from_waker(&waker)).is_ready() {
            self.cut();
        }
        listener
    }

    pub(super) fn cut(&self) {
        if self.scope().status().is_shutting_down() {
            let mut count = self.server.count.lock();
            *count += usize::from(!self.is_counted.swap(true, Ordering::Relaxed));
        }
        self.event.wake_by_ref();
    }
}

impl Wake for Cut {
    fn wake(self: Arc<Self>) {
        self.cut();
    }
}
