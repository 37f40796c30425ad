//! Work that makes no output of its own: a permit that belongs to no request, or a lifecycle's worker.

use std::sync::{Arc, Weak};
use std::task::{Poll, Wake};

use super::work::{self, Holder, Owner, Work, WorkState};
use crate::registry::Site;
#[cfg(feature = "lifecycle")]
use crate::scope::Scope;
use crate::scope::Ticket;

pub(crate) struct Job {
    state: WorkState,
    /// The owner under which it was admitted. What it starts belongs there.
    started_by: Option<Weak<dyn Owner>>,
}

impl Job {
    /// A job with one permit, which the caller makes.
    pub(super) fn for_permit(
        ticket: Ticket,
        site: Site,
        started_by: Option<Weak<dyn Owner>>,
    ) -> Arc<dyn Work> {
        let state = WorkState::new(ticket, site, &[Holder::Permit]);
        let job = Arc::new(Self { state, started_by });
        work::attach(&job);
        job
    }

    /// A job that has no ticket, and so keeps nothing waiting.
    #[cfg(feature = "lifecycle")]
    pub(crate) fn uncounted(scope: &Scope, site: Site) -> Arc<dyn Work> {
        let state = WorkState::in_scope(scope.clone(), None, site, &[]);
        Arc::new(Self { state, started_by: None })
    }
}

impl Work for Job {
    fn state(&self) -> &WorkState {
        &self.state
    }

    fn park(self: Arc<Self>, ticket: &Ticket) -> Poll<()> {
        ticket.park(self.into(), None)
    }

    fn on_ticket_closed(self: Arc<Self>) {
        self.state.announce_close();
    }

    fn owner(self: Arc<Self>) -> Option<Arc<dyn Owner>> {
        self.started_by.as_ref()?.upgrade()
    }
}

impl Wake for Job {
    fn wake(self: Arc<Self>) {
        self.on_ticket_closed();
    }
}
