//! Work that is not a stream: what every clone of a permit, and the owner of a request, shares.
//!
//! It has one ticket at most. It keeps the ticket while either of these is true, and takes a new one
//! if that becomes so again:
//!
//! - Someone has a permit on purpose. See [`Marker`](super::permit::Marker) for those who do not.
//! - Its owner holds it, and has not left it to a stream that it started to be counted in its place.

#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::any::Any;
use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

use super::started::Started;
use crate::registry::{Event, Kind, Outcome, Site};
use crate::schedule::driver;
use crate::schedule::timer::Timer;
use crate::scope::{Admission, Scope, ShutdownInProgress, Ticket};
use crate::sync::Mutex;

/// A container's permit and its marker are cloned or dropped one after the other, so the two counts
/// are briefly out of step. While there is a marker, they must stay level for this long.
const MARKERS_SETTLE: Duration = Duration::from_millis(10);

/// Whoever makes some output of the work, such as the response to a request.
pub(crate) trait Owner: Any + Send + Sync {
    /// The work has been closed, or one of the streams that it started has.
    fn on_close(self: Arc<Self>);
}

pub(crate) struct Work {
    site: Site,
    owner: Option<Weak<dyn Owner>>,
    /// For a permit that was admitted under owned work, that work. What it starts belongs there.
    parent: Weak<Work>,
    state: Mutex<State>,
}

pub(crate) struct State {
    scope: Scope,
    kind: Kind,
    ticket: Option<Ticket>,
    /// How the ticket is counted if it is released while open. By default its kind decides.
    outcome: Option<Outcome>,
    /// Once it is set, the work is closed for good.
    error: Option<ShutdownInProgress>,
    /// It is made for the first who waits for the close.
    closing: Option<Arc<Event>>,

    pub(super) permits: usize,
    pub(super) markers: usize,
    settling: Option<Timer>,
    pub(crate) is_held_by_owner: bool,
    /// `None` until the owner has said.
    may_have_stand_ins: Option<bool>,
    pub(crate) started: Started,
}

impl State {
    fn needs_ticket(&self) -> bool {
        self.permits > self.markers || (self.is_held_by_owner && !self.has_stand_in())
    }

    fn has_stand_in(&self) -> bool {
        self.may_have_stand_ins == Some(true) && self.started.stand_ins > 0
    }

    fn error(&mut self) -> Option<&ShutdownInProgress> {
        if self.error.is_none() {
            self.error = self.ticket.as_ref().and_then(Ticket::error);
        }
        self.error.as_ref()
    }

    pub(super) fn scope(&self) -> &Scope {
        &self.scope
    }
}

impl Work {
    /// Work that has no ticket, and so keeps nothing waiting.
    pub(crate) fn uncounted(scope: &Scope, site: Site) -> Self {
        let state = State {
            scope: scope.clone(),
            kind: Kind::Permit,
            ticket: None,
            outcome: None,
            error: None,
            closing: None,
            permits: 0,
            markers: 0,
            settling: None,
            is_held_by_owner: false,
            may_have_stand_ins: None,
            started: Started::default(),
        };
        Self { site, owner: None, parent: Weak::new(), state: Mutex::new(state) }
    }

    /// Work with one permit, which the caller makes.
    pub(super) fn for_permit(ticket: Ticket, site: Site, parent: Weak<Self>) -> Arc<Self> {
        let work = Self { parent, ..Self::uncounted(ticket.scope(), site) };
        work.begin(ticket, |state| state.permits = 1)
    }

    /// Work that its owner holds.
    pub(crate) fn owned(ticket: Ticket, site: Site, owner: Weak<dyn Owner>) -> Arc<Self> {
        let work = Self { owner: Some(owner), ..Self::uncounted(ticket.scope(), site) };
        work.begin(ticket, |state| state.is_held_by_owner = true)
    }

    fn begin(self, ticket: Ticket, hold: fn(&mut State)) -> Arc<Self> {
        let work = Arc::new(self);
        // Nobody is waiting yet, and whoever does later looks at the ticket first.
        let _ = ticket.park(work.clone().into());
        let mut state = work.state.lock();
        (state.kind, state.ticket) = (ticket.kind(), Some(ticket));
        hold(&mut state);
        drop(state);
        work
    }

    pub(crate) fn scope(&self) -> Scope {
        self.state.lock().scope.clone()
    }

    pub(crate) fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.owner.as_ref()?.upgrade()
    }

    /// The owned work that a stream belongs to if it is started under this work.
    pub(super) fn owned_work(self: &Arc<Self>) -> Option<Arc<Self>> {
        let work = if self.owner.is_some() { self.clone() } else { self.parent.upgrade()? };
        let is_held = work.state.lock().is_held_by_owner;
        is_held.then_some(work)
    }

    /// `None` until the work has been closed.
    pub(crate) fn error(&self) -> Option<ShutdownInProgress> {
        self.state.lock().error().cloned()
    }

    pub(crate) async fn closed(&self) -> ShutdownInProgress {
        loop {
            let closing = self.state.lock().closing.get_or_insert_default().listen();
            match self.error() {
                Some(error) => return error,
                None => closing.await,
            }
        }
    }

    /// Closes the work for a reason that has been counted elsewhere.
    pub(crate) fn close(self: &Arc<Self>, error: ShutdownInProgress) {
        let mut state = self.state.lock();
        if state.error().is_none() {
            (state.error, state.outcome) = (Some(error), Some(Outcome::Uncounted));
            drop(state);
            self.wake_by_ref();
        }
    }

    /// Sets how the work is counted if it is released while open. The first call wins.
    pub(crate) fn count_as(&self, outcome: Outcome) {
        self.state.lock().outcome.get_or_insert(outcome);
    }

    /// From now on, a stream that the work has started is counted in its place.
    pub(crate) fn accept_stand_ins(self: &Arc<Self>) {
        self.change(|state| _ = state.may_have_stand_ins.get_or_insert(true));
    }

    /// Whether a stream is counted in its place, so that it has no ticket of its own.
    pub(super) fn is_stood_in_for(&self) -> bool {
        let state = self.state.lock();
        state.has_stand_in() && !state.needs_ticket()
    }

    /// From now on the work has a maximum lifetime and metrics.
    pub(crate) fn become_stream(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let was_permit = mem::replace(&mut state.kind, Kind::Stream) == Kind::Permit;
        if was_permit && state.ticket.is_some() && state.error().is_none() {
            let scope = state.scope.clone();
            drop(state);
            self.set_ticket(self.new_ticket(&scope, Kind::Stream));
        }
    }

    /// Moves the work to the scope of this ticket, which takes the place of the one that it has.
    pub(crate) fn move_to(self: &Arc<Self>, ticket: Ticket) {
        let mut state = self.state.lock();
        state.kind = ticket.kind();
        // The streams that could stand in for it so far may be outside the new scope.
        if state.started.stand_ins > 0 && state.scope != *ticket.scope() {
            state.may_have_stand_ins = Some(false);
        }
        let left = mem::replace(&mut state.scope, ticket.scope().clone());
        drop(state);
        drop(left);
        self.set_ticket(ticket);
    }

    /// Reads or changes the state in a way that does not affect who holds the work.
    pub(crate) fn with<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.state.lock())
    }

    /// Changes who holds the work, and then takes a ticket or gives it back if that calls for it.
    pub(crate) fn change(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        match (state.needs_ticket(), state.ticket.is_some()) {
            (true, false) => {
                let (scope, kind, is_closed) =
                    (state.scope.clone(), state.kind, state.error.is_some());
                drop(state);
                self.set_ticket(match is_closed {
                    true => Ticket::refused(&scope, self.site),
                    false => self.new_ticket(&scope, kind),
                });
            }
            (false, true) => {
                let has_markers = state.markers > 0;
                drop(state);
                if has_markers { self.release_once_settled() } else { self.release_if_unneeded() }
            }
            _ => {}
        }
    }

    fn new_ticket(&self, scope: &Scope, kind: Kind) -> Ticket {
        Ticket::admit(scope, Admission::Continuing, kind, self.site)
            .unwrap_or_else(|| Ticket::refused(scope, self.site))
    }

    /// The new ticket is taken before the old one is given back, so the work is never uncounted.
    fn set_ticket(self: &Arc<Self>, new: Ticket) {
        let _ = new.park(self.clone().into());
        let mut state = self.state.lock();
        state.error();
        let mut old = state.ticket.replace(new);
        let is_closed = state.error().is_some();
        drop(state);
        old.iter_mut().for_each(|old| old.count_as(Outcome::Uncounted));
        drop(old);
        if is_closed {
            self.wake_by_ref();
        }
        // Another thread may have let go of the work meanwhile.
        self.change(|_| {});
    }

    fn release_once_settled(self: &Arc<Self>) {
        let work = self.clone();
        let timer = Timer::new(driver::now() + MARKERS_SETTLE, move || work.release_if_unneeded());
        let earlier = self.state.lock().settling.replace(timer);
        drop(earlier);
    }

    fn release_if_unneeded(&self) {
        let mut state = self.state.lock();
        if state.needs_ticket() || state.ticket.is_none() {
            return;
        }
        state.error();
        // Work is counted once: by the stream that stands in for it, or else by this ticket.
        let outcome = state.outcome.replace(Outcome::Uncounted);
        let outcome = if state.has_stand_in() { Some(Outcome::Uncounted) } else { outcome };
        let (mut ticket, timer) = (state.ticket.take(), state.settling.take());
        drop(state);
        if let (Some(ticket), Some(outcome)) = (&mut ticket, outcome) {
            ticket.count_as(outcome);
        }
        drop((ticket, timer));
    }
}

/// Its ticket wakes the work when it is closed.
impl Wake for Work {
    fn wake(self: Arc<Self>) {
        let closing = self.state.lock().closing.clone();
        closing.into_iter().for_each(Wake::wake);
        self.owner().into_iter().for_each(Owner::on_close);
    }
}

// No foreign code runs under the lock, so a panic cannot leave the state half changed.
impl UnwindSafe for Work {}
impl RefUnwindSafe for Work {}
