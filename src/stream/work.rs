//! Work that is not a stream: what every clone of a permit, and the owner of a request, shares.
//!
//! It has one ticket, which it keeps for as long as its owner holds it or someone has a permit for
//! it. It takes another only if it is wanted again after that: when a permit is cloned out of a
//! container that has outlived the owner, or when the work has finished waiting for its own stop.

#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::any::Any;
use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

use super::cuts::Cuts;
use crate::registry::{Describe, Event, Kind, Listener, Outcome, Reason, Site};
use crate::schedule::driver;
use crate::schedule::timer::Timer;
use crate::scope::{Admission, Scope, ShutdownInProgress, Ticket};
use crate::sync::Mutex;

/// A container's permit and its marker are cloned or dropped one after the other, so the two counts
/// are briefly out of step. While there is a marker, they must stay level for this long.
const MARKERS_SETTLE: Duration = Duration::from_millis(10);

/// Whoever makes some output of the work, such as the response to a request.
pub(crate) trait Owner: Any + Describe {
    /// The work has been closed, or one of the streams that it started has.
    fn on_close(self: Arc<Self>, reason: Reason);
}

pub(crate) struct Work {
    site: Site,
    owner: Option<Weak<dyn Owner>>,
    /// For a permit that was admitted under owned work, that work. What it starts belongs there.
    parent: Weak<Work>,
    state: Mutex<State>,
}

struct State {
    scope: Scope,
    ticket: Option<Ticket>,
    /// Once it is set, the work is closed for good.
    error: Option<ShutdownInProgress>,
    /// It fires at the close, and is made for the first who listens for that.
    closing: Option<Arc<Event>>,
    holders: Holders,
    settling: Option<Timer>,
    cuts: Cuts,
}

/// Who wants the work to count.
#[derive(Default)]
pub(crate) struct Holders {
    pub(crate) has_owner: bool,
    pub(crate) permits: usize,
    /// Each cancels out one permit. See [`Marker`](super::permit::Marker).
    pub(crate) markers: usize,
    /// How many times over the work is waiting for a stop that would wait for it in turn.
    pub(crate) awaited_stops: usize,
}

impl Holders {
    fn need_ticket(&self) -> bool {
        (self.has_owner || self.permits > self.markers) && self.awaited_stops == 0
    }
}

impl State {
    fn error(&mut self) -> Option<&ShutdownInProgress> {
        if self.error.is_none() {
            self.error = self.ticket.as_ref().and_then(Ticket::error);
        }
        self.error.as_ref()
    }

    /// The caller drops what this returns, once it has released the lock.
    fn give_up_ticket(&mut self) -> Option<(Ticket, Option<Timer>)> {
        self.error();
        Some((self.ticket.take_if(|_| !self.holders.need_ticket())?, self.settling.take()))
    }
}

impl Work {
    /// Work that has no ticket, and so keeps nothing waiting.
    pub(crate) fn uncounted(scope: &Scope, site: Site) -> Self {
        let (ticket, error, closing, holders, settling, cuts) = Default::default();
        let state = State { scope: scope.clone(), ticket, error, closing, holders, settling, cuts };
        Self { site, owner: None, parent: Weak::new(), state: Mutex::new(state) }
    }

    /// Work with one permit, which the caller makes.
    pub(super) fn for_permit(ticket: Ticket, site: Site, parent: Weak<Self>) -> Arc<Self> {
        let work = Self { parent, ..Self::uncounted(ticket.scope(), site) };
        work.begin(ticket, Holders { permits: 1, ..Holders::default() })
    }

    /// Work that its owner holds. A close that comes before the owner exists does not reach it, so the
    /// owner must then look at [`Self::error`] itself.
    pub(crate) fn owned(ticket: Ticket, site: Site, owner: Weak<dyn Owner>) -> Arc<Self> {
        let work = Self { owner: Some(owner), ..Self::uncounted(ticket.scope(), site) };
        work.begin(ticket, Holders { has_owner: true, ..Holders::default() })
    }

    fn begin(self, ticket: Ticket, holders: Holders) -> Arc<Self> {
        let work = Arc::new(self);
        work.attach(&ticket);
        let mut state = work.state.lock();
        (state.ticket, state.holders) = (Some(ticket), holders);
        drop(state);
        work
    }

    /// Has the ticket wake this work when it is closed, and name it in reports.
    fn attach(self: &Arc<Self>, ticket: &Ticket) {
        let _ = ticket.park(self.clone().into(), self.owner.clone().map(|owner| owner as _));
    }

    pub(crate) fn scope(&self) -> Scope {
        self.state.lock().scope.clone()
    }

    /// Whether its scope says that nothing in it ends by itself.
    pub(crate) fn is_endless(&self) -> bool {
        self.state.lock().scope.policy().is_endless
    }

    pub(crate) fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.owner.as_ref()?.upgrade()
    }

    /// The owned work that a stream belongs to if it is started under this work.
    pub(super) fn owned_work(self: &Arc<Self>) -> Option<Arc<Self>> {
        let work = if self.owner.is_some() { self.clone() } else { self.parent.upgrade()? };
        let has_owner = work.state.lock().holders.has_owner;
        has_owner.then_some(work)
    }

    /// Reads or changes what is known of the streams that the work has started.
    pub(crate) fn with_cuts<T>(&self, access: impl FnOnce(&mut Cuts) -> T) -> T {
        access(&mut self.state.lock().cuts)
    }
}

/// Closing.
impl Work {
    /// `None` until the work has been closed.
    pub(crate) fn error(&self) -> Option<ShutdownInProgress> {
        self.state.lock().error().cloned()
    }

    /// Fires at the close. Call it before reading [`Self::error`].
    pub(super) fn listen(&self) -> Listener {
        self.state.lock().closing.get_or_insert_default().listen()
    }

    pub(crate) async fn closed(&self) -> ShutdownInProgress {
        loop {
            let closing = self.listen();
            match self.error() {
                Some(error) => return error,
                None => closing.await,
            }
        }
    }

    /// Closes the work, unless its scope has. It keeps a drain waiting until it is released.
    pub(crate) fn close(self: &Arc<Self>, error: &ShutdownInProgress) {
        self.count_as(Outcome::Closed(error.reason()));
        let mut state = self.state.lock();
        if state.error().is_none() {
            state.error = Some(error.clone());
            drop(state);
            self.wake_by_ref();
        }
    }
}

/// Counting.
impl Work {
    /// Sets how the work is counted when it is released, unless it has been closed.
    pub(crate) fn count_as(&self, outcome: Outcome) {
        if let State { ticket: Some(ticket), error: None, .. } = &mut *self.state.lock() {
            ticket.count_as(outcome);
        }
    }

    pub(crate) fn count_as_finished(&self) {
        if let Some(ticket) = &mut self.state.lock().ticket {
            ticket.count_as_finished();
        }
    }

    pub(crate) fn set_ordinary(&self, is_ordinary: bool) {
        let publish = self.state.lock().ticket.as_ref().and_then(|it| it.set_ordinary(is_ordinary));
        if let Some(publish) = publish {
            publish();
        }
    }

    /// From now on the work has a maximum lifetime and metrics.
    pub(crate) fn become_stream(&self) {
        let mut state = self.state.lock();
        // A stream with an ending of its own should reach its lifetime first, so that it can give it.
        let has_jitter = state.cuts.own_endings == 0;
        let is_open = state.error().is_none();
        let ticket = state.ticket.as_mut().filter(|_| is_open);
        let publish = ticket.and_then(|ticket| ticket.become_stream(has_jitter));
        drop(state);
        publish.into_iter().for_each(|publish| publish());
    }

    /// Moves the work to the scope of this ticket. The work has that one before it gives back the one
    /// that it had, so it is never uncounted.
    pub(crate) fn move_to(self: &Arc<Self>, ticket: Ticket) {
        self.attach(&ticket);
        let mut state = self.state.lock();
        // A close of the old ticket holds for the new one too. But one scope may admit work that another
        // scope of its tree has refused.
        let was_refused = state.error().is_some_and(|error| error.reason() == Reason::Refused);
        if was_refused && state.scope.is_related_to(ticket.scope()) {
            state.error = None;
        }
        let old_scope = mem::replace(&mut state.scope, ticket.scope().clone());
        let mut old_ticket = state.ticket.replace(ticket);
        drop(state);
        old_ticket.iter_mut().for_each(|ticket| ticket.count_as(Outcome::Uncounted));
        drop((old_ticket, old_scope));
        self.wake_by_ref();
        // Another thread may have let go of the work meanwhile.
        self.change(|_| {});
    }

    /// Changes who holds the work, and then gives its ticket back or takes one if that calls for it.
    pub(crate) fn change(self: &Arc<Self>, change: impl FnOnce(&mut Holders)) {
        let mut state = self.state.lock();
        change(&mut state.holders);
        match (state.holders.need_ticket(), state.ticket.is_some()) {
            (false, true) if state.holders.markers == 0 => {
                let ticket = state.give_up_ticket();
                drop(state);
                ticket.filter(|_| self.owner.is_some()).inspect(|it| it.0.count_towards_pace());
            }
            (false, true) => {
                drop(state);
                self.give_up_ticket_once_settled();
            }
            (true, false) => {
                drop(state);
                self.count_again();
            }
            _ => {}
        }
    }

    fn give_up_ticket_once_settled(self: &Arc<Self>) {
        let work = self.clone();
        let timer = Timer::new(driver::now() + MARKERS_SETTLE, move || {
            let ticket = work.state.lock().give_up_ticket();
            drop(ticket);
        });
        let earlier = self.state.lock().settling.replace(timer);
        drop(earlier);
    }

    fn count_again(self: &Arc<Self>) {
        let (scope, site) = (self.scope(), self.site);
        let admit = || Ticket::admit(&scope, Admission::Continuing, Kind::Permit, site);
        let admitted = self.error().is_none().then(admit).flatten();
        let mut ticket = admitted.unwrap_or_else(|| Ticket::refused(&scope, site));
        // Its first ticket has counted it already.
        ticket.count_as(Outcome::Uncounted);
        self.move_to(ticket);
    }
}

/// Passes the close on, if there has been one. The ticket calls this when it is closed.
impl Wake for Work {
    fn wake(self: Arc<Self>) {
        let mut state = self.state.lock();
        let Some(reason) = state.error().map(ShutdownInProgress::reason) else { return };
        let closing = state.closing.clone();
        drop(state);
        closing.into_iter().for_each(Wake::wake);
        self.owner().into_iter().for_each(|owner| owner.on_close(reason));
    }
}

// No foreign code runs under the lock, so a panic cannot leave the state half changed.
impl UnwindSafe for Work {}
impl RefUnwindSafe for Work {}
