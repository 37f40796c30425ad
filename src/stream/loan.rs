//! A permit that is left in a container for whoever wants it, and that the container cannot hold.
//!
//! Someone may keep or clone the whole container, with no interest in the permit. So a [`Marker`]
//! goes in beside it, and is kept and cloned along with it. Only while there are more permits than
//! markers has anyone taken one on purpose. Otherwise the ticket is given back, and a new one is
//! taken if a permit is used after all.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::time::Duration;

use super::{Permit, SharedTicket};
use crate::registry::{Event, Outcome, Site};
use crate::schedule::driver;
use crate::scope::{Entrance, Kind, Scope, Ticket};
use crate::sync::Mutex;

/// A container's permit and marker come and go one after the other, so the count is briefly wrong
/// at the very moments when it changes. It is read this much later.
const SETTLING: Duration = Duration::from_millis(10);

/// A lender outweighs a marker, so that nothing is checked while there is one.
const LENDER: isize = 2;

struct Loan {
    state: Mutex<State>,
    /// Permits less markers, plus `LENDER` for each lender.
    // SeqCst, with `is_checking`: a change either starts a check or is seen by one.
    balance: AtomicIsize,
    is_checking: AtomicBool,
    site: Site,
}

enum State {
    /// Most permits are never used, and their tickets need no allocation of their own.
    Unshared(Ticket),
    Shared(Arc<SharedTicket>),
    GivenBack(Scope),
    /// Only while the ticket moves, under the lock.
    Empty,
}

/// Keeps the loan's ticket, and so its work counted, whatever becomes of the container.
pub(crate) struct Lender(Arc<Loan>);

/// What a [`Permit`] from a loan holds.
pub(super) struct Borrowed(Arc<Loan>);

/// Goes in the same container as the permit.
pub(crate) struct Marker(Arc<Loan>);

#[inline]
pub(crate) fn lend(ticket: Ticket, site: Site) -> (Lender, Permit, Marker) {
    let loan = Arc::new(Loan {
        state: Mutex::new(State::Unshared(ticket)),
        balance: AtomicIsize::new(LENDER),
        is_checking: AtomicBool::new(false),
        site,
    });
    (Lender(loan.clone()), Permit::lent(Borrowed(loan.clone())), Marker(loan))
}

impl Loan {
    #[inline]
    fn add(self: &Arc<Self>, change: isize) -> isize {
        let balance = self.balance.fetch_add(change, Ordering::SeqCst) + change;
        // The last reference takes the ticket with it.
        if balance <= 0 && Arc::strong_count(self) > 1 {
            self.check_soon();
        }
        balance
    }

    #[cold]
    fn check_soon(self: &Arc<Self>) {
        if self.is_checking.swap(true, Ordering::SeqCst) {
            return;
        }
        let (loan, never) = (Arc::downgrade(self), Arc::<Event>::default().listen());
        driver::once(driver::now() + SETTLING, never, move || {
            loan.upgrade().inspect(|loan| loan.give_back_if_unwanted());
        });
    }

    /// The ticket, or the scope that it was given back to.
    fn share(&self) -> Result<Arc<SharedTicket>, Scope> {
        let mut state = self.state.lock();
        *state = match mem::replace(&mut *state, State::Empty) {
            State::Unshared(ticket) => State::Shared(SharedTicket::new(ticket)),
            other => other,
        };
        match &*state {
            State::Shared(ticket) => Ok(ticket.clone()),
            State::GivenBack(scope) => Err(scope.clone()),
            State::Unshared(_) | State::Empty => unreachable!("the ticket was just shared"),
        }
    }

    fn give_back_if_unwanted(&self) {
        self.is_checking.store(false, Ordering::SeqCst);
        let Ok(ticket) = self.share() else { return };
        let given_back = State::GivenBack(ticket.scope().clone());
        let mut state = self.state.lock();
        // Read under the lock, so that a permit cloned meanwhile finds the ticket gone.
        if self.balance.load(Ordering::SeqCst) <= 0 {
            let _dropped_after_the_lock = mem::replace(&mut *state, given_back);
            drop(state);
        }
    }

    fn ticket(self: &Arc<Self>) -> Arc<SharedTicket> {
        let scope = match self.share() {
            Ok(ticket) => return ticket,
            Err(scope) => scope,
        };
        let mut ticket = scope.admit_late(Kind::Permit, self.site);
        // The first ticket has counted this work.
        ticket.set_outcome(Outcome::Superseded);
        let ticket = SharedTicket::new(ticket);
        let _dropped_after_the_lock =
            mem::replace(&mut *self.state.lock(), State::Shared(ticket.clone()));
        self.check_soon();
        ticket
    }
}

impl Lender {
    pub(crate) fn is_closed(&self) -> bool {
        self.0.ticket().is_closed()
    }

    /// Keeps the ticket in the lender's place.
    pub(crate) fn into_ticket(self) -> Arc<SharedTicket> {
        self.0.ticket()
    }
}

impl Clone for Lender {
    #[inline]
    fn clone(&self) -> Self {
        self.0.add(LENDER);
        Self(self.0.clone())
    }
}

impl Borrowed {
    pub(super) fn ticket(&self) -> Arc<SharedTicket> {
        self.0.ticket()
    }
}

impl Clone for Borrowed {
    fn clone(&self) -> Self {
        if self.0.add(1) > 0 {
            // Takes a new ticket if the last was given back.
            self.0.ticket();
        }
        Self(self.0.clone())
    }
}

impl Clone for Marker {
    fn clone(&self) -> Self {
        let clone = Self(self.0.clone());
        clone.0.add(-1);
        clone
    }
}

impl Drop for Borrowed {
    #[inline]
    fn drop(&mut self) {
        self.0.add(-1);
    }
}

impl Drop for Marker {
    #[inline]
    fn drop(&mut self) {
        self.0.add(1);
    }
}

impl Drop for Lender {
    #[inline]
    fn drop(&mut self) {
        // Usually it is the last, and there is nobody to tell.
        if Arc::strong_count(&self.0) > 1 {
            self.0.add(-LENDER);
        }
    }
}

impl Scope {
    /// A ticket whatever the stage. It is closed from the start once the scope is closing.
    pub(crate) fn admit_late(&self, kind: Kind, site: Site) -> Ticket {
        self.try_admit(Entrance::Late, kind, site).expect("the late entrance refuses nobody")
    }
}
