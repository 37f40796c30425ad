//! A ticket that has several owners, any of which may wait for its close.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use crate::registry::{Event, Listener, Outcome, Site};
use crate::scope::{Entrance, Kind, ShutdownInProgress, Ticket};

pub(crate) struct SharedTicket {
    ticket: Ticket,
    /// A slot has room for one waker, and this passes it on to many.
    closing: OnceLock<Arc<Event>>,
    outcome: OnceLock<Outcome>,
}

impl SharedTicket {
    #[inline]
    pub(crate) fn new(ticket: Ticket) -> Arc<Self> {
        Arc::new(Self { ticket, closing: OnceLock::new(), outcome: OnceLock::new() })
    }

    pub(crate) fn child(&self, kind: Kind, site: Site) -> Result<Ticket, ShutdownInProgress> {
        self.scope().enter(Entrance::ChildOf(&self.ticket), kind, site)
    }

    /// Sets how it is counted if it is dropped while open. The first call wins.
    pub(crate) fn set_outcome(&self, outcome: Outcome) {
        let _ = self.outcome.set(outcome);
    }

    /// Gives it back uncounted, since something else is counted in its place. If someone has kept
    /// a clone, the ticket stands for that work and does count.
    #[cfg(feature = "http")]
    pub(crate) fn retire(self: Arc<Self>) {
        if Arc::strong_count(&self) == 1 {
            self.set_outcome(Outcome::Superseded);
        }
    }

    /// Fires at the close, or has fired already.
    pub(crate) fn listen(&self) -> Listener {
        let closing = self.closing.get_or_init(Arc::default);
        let listener = closing.listen();
        if self.ticket.park(Waker::from(closing.clone())).is_ready() {
            closing.wake_by_ref();
        }
        listener
    }

    pub(crate) async fn closed(&self) -> ShutdownInProgress {
        self.listen().await;
        self.error()
    }
}

impl Deref for SharedTicket {
    type Target = Ticket;

    #[inline]
    fn deref(&self) -> &Ticket {
        &self.ticket
    }
}

impl Drop for SharedTicket {
    #[inline]
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome.take() {
            self.ticket.set_outcome(outcome);
        }
    }
}
