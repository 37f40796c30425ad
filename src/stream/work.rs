//! Work that is not a stream: its ticket, who holds it, and whether it has been closed.
//!
//! Every clone of a permit shares one [`Work`]. So does a request, whose record has a [`WorkState`]
//! inside it. Only this file changes that state.
//!
//! 1. Work has at most one ticket, which it keeps for as long as it has a [`Holder`] that wants it. It
//!    takes another only if it is moved to another scope or is wanted again, and it is counted once.
//! 2. The error with which it was closed is stored once, and is never cleared.
//! 3. A close travels one way: from the ticket or the owner to this state, and on to whoever listens.

#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::any::Any;
use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Poll, Wake};
use std::time::Duration;

use crate::registry::{Event, Kind, Listener, Outcome, Reason, Site};
use crate::schedule::driver;
use crate::schedule::timer::Timer;
use crate::scope::{Admission, Listed, Listing, Scope, ShutdownInProgress, Ticket};
use crate::sync::Mutex;

/// A container's permit and its marker are cloned or dropped one after the other, so the two counts
/// are briefly out of step. While there is a marker, they must stay level for this long.
const MARKERS_SETTLE: Duration = Duration::from_millis(10);

pub(crate) trait Work: Any + Send + Sync + RefUnwindSafe {
    fn state(&self) -> &WorkState;

    /// Has the ticket's close call [`Self::on_ticket_closed`]. It is ready if that is too late.
    fn park(self: Arc<Self>, ticket: &Ticket) -> Poll<()>;

    /// Passes the close on. It may be called more than once.
    fn on_ticket_closed(self: Arc<Self>);

    /// Who must hear of the streams that are started under this work.
    fn owner(self: Arc<Self>) -> Option<Arc<dyn Owner>>;
}

/// Work that makes some output, as a request makes its response.
///
/// It cannot see the streams that its code tracks, because boxes, adapters and channels hide them. Yet
/// if one is cut short, the output could end there and look complete. So they report to it.
pub(crate) trait Owner: Work {
    fn on_stream(self: Arc<Self>, event: StreamEvent);
}

pub(crate) enum StreamEvent {
    /// A stream will end with an item of the caller's choice, or quietly, in place of the error.
    ChoseEnding,
    /// A stream that had chosen its ending has been dropped.
    GaveUpEnding,
    /// A stream has been closed. Nobody may have polled it since.
    Closed(Reason),
    /// A stream that was closed has been dropped.
    Released,
    /// A stream is about to yield this error.
    Cut(ShutdownInProgress, MetBy),
    /// A stream is about to yield the ending that it had chosen.
    EndedItsOwnWay(MetBy),
    /// This error is about to be returned in place of a stream or a permit.
    Refused(ShutdownInProgress, MetBy),
}

/// Whose code was running. That says how likely it is that a stream was feeding the output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MetBy {
    Owner,
    /// It may have been forwarding the stream, or may have nothing to do with the output.
    Task,
}

/// Someone who has a say in whether work counts.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    /// The [`Owner`] itself, while it is making its output.
    Owner,
    Permit,
    /// Each cancels out one permit. See [`Marker`](super::permit::Marker).
    Marker,
    /// The work is waiting for a stop that would wait for it in turn, so it must not count.
    AwaitedStop,
}

/// How many there are of each kind of [`Holder`].
#[derive(Default)]
struct Holders([usize; 4]);

impl Holders {
    fn count(&self, holder: Holder) -> usize {
        self.0[holder as usize]
    }

    fn are_unfinished(&self) -> bool {
        self.count(Holder::Owner) > 0 || self.count(Holder::Permit) > self.count(Holder::Marker)
    }

    fn want_a_ticket(&self) -> bool {
        self.are_unfinished() && self.count(Holder::AwaitedStop) == 0
    }

    fn await_the_stop(&self) -> bool {
        self.are_unfinished() && self.count(Holder::AwaitedStop) > 0
    }
}

pub(crate) struct WorkState {
    site: Site,
    is_owner: bool,
    locked: Mutex<Locked>,
}

struct Locked {
    scope: Scope,
    ticket: Option<Ticket>,
    /// It stands in for the ticket of ordinary work that awaits the stop. The two overlap at each change.
    listing: Option<Box<Listing>>,
    /// Whether an earlier ticket has put the work in a report's counts.
    was_counted: bool,
    holders: Holders,
    error: Option<ShutdownInProgress>,
    /// It fires at the close, and is made for the first who listens for that.
    closing: Option<Arc<Event>>,
    settling: Option<Timer>,
}

impl Locked {
    /// A ticket that was refused reads as closed, but its error is not stored, since the work may yet
    /// be admitted in another scope.
    fn error(&mut self) -> Option<ShutdownInProgress> {
        if self.error.is_none() {
            let error = self.ticket.as_ref()?.error()?;
            if error.reason() == Reason::Refused {
                return Some(error);
            }
            self.error = Some(error);
        }
        self.error.clone()
    }

    /// The caller drops the ticket once it has released the lock.
    #[inline]
    fn take_ticket(&mut self) -> Option<Ticket> {
        if self.ticket.as_ref()?.is_closed() {
            self.error = self.error();
        }
        self.was_counted = true;
        self.ticket.take()
    }
}

impl WorkState {
    /// The caller puts it in its [`Work`], and then calls [`attach`].
    #[inline]
    pub(crate) fn new(ticket: Ticket, site: Site, holders: &[Holder]) -> Self {
        let scope = ticket.scope().clone();
        Self::in_scope(scope, Some(ticket), site, holders)
    }

    #[inline]
    pub(super) fn in_scope(
        scope: Scope,
        ticket: Option<Ticket>,
        site: Site,
        first: &[Holder],
    ) -> Self {
        let mut holders = Holders::default();
        for &holder in first {
            holders.0[holder as usize] += 1;
        }
        let is_owner = holders.count(Holder::Owner) > 0;
        let locked = Locked {
            scope,
            ticket,
            listing: None,
            was_counted: false,
            holders,
            error: None,
            closing: None,
            settling: None,
        };
        Self { site, is_owner, locked: Mutex::new(locked) }
    }

    pub(crate) fn scope(&self) -> Scope {
        self.locked.lock().scope.clone()
    }

    /// Whether its scope says that nothing in it ends by itself.
    pub(crate) fn is_endless(&self) -> bool {
        self.locked.lock().scope.policy().is_endless
    }

    pub(super) fn is_held_by_its_owner(&self) -> bool {
        self.locked.lock().holders.count(Holder::Owner) > 0
    }
}

/// Closing.
impl WorkState {
    /// `None` until the work has been closed.
    pub(crate) fn error(&self) -> Option<ShutdownInProgress> {
        self.locked.lock().error()
    }

    pub(crate) fn is_closed(&self) -> bool {
        let locked = self.locked.lock();
        locked.error.is_some() || locked.ticket.as_ref().is_some_and(Ticket::is_closed)
    }

    /// Fires at the close. Call it before reading [`Self::error`].
    pub(super) fn listen(&self) -> Listener {
        self.locked.lock().closing.get_or_insert_default().listen()
    }

    pub(super) async fn closed(&self) -> ShutdownInProgress {
        loop {
            let closing = self.listen();
            match self.error() {
                Some(error) => return error,
                None => closing.await,
            }
        }
    }

    /// Closes the work, unless its scope has. It keeps a drain waiting until it is released.
    pub(crate) fn close(&self, error: &ShutdownInProgress) {
        let mut locked = self.locked.lock();
        locked.error = locked.error().or_else(|| Some(error.clone()));
        if let Some(ticket) = &mut locked.ticket {
            ticket.count_as(Outcome::Closed(error.reason()));
        }
    }

    /// Wakes those who listen for the close, and returns its error. It does nothing if the work is open.
    pub(crate) fn announce_close(&self) -> Option<ShutdownInProgress> {
        let mut locked = self.locked.lock();
        let (error, closing) = (locked.error()?, locked.closing.clone());
        drop(locked);
        if let Some(closing) = closing {
            closing.wake();
        }
        Some(error)
    }
}

/// Counting.
impl WorkState {
    /// Sets how the work is counted when it is released, unless it has been closed.
    pub(crate) fn count_as(&self, outcome: Outcome) {
        let mut locked = self.locked.lock();
        if let Locked { ticket: Some(ticket), error: None, was_counted: false, .. } = &mut *locked {
            ticket.count_as(outcome);
        }
    }

    /// The work is counted as finished when it is released, even if it has been closed.
    pub(crate) fn count_as_finished(&self) {
        if let Locked { ticket: Some(ticket), was_counted: false, .. } = &mut *self.locked.lock() {
            ticket.count_as_finished();
        }
    }

    /// Says whether a stop should wait for the work until its deadline.
    pub(crate) fn set_ordinary(&self, is_ordinary: bool) {
        let locked = self.locked.lock();
        let publish = locked.ticket.as_ref().and_then(|ticket| ticket.set_ordinary(is_ordinary));
        drop(locked);
        if let Some(publish) = publish {
            publish();
        }
    }

    /// From now on the work has a maximum lifetime and metrics.
    pub(crate) fn become_stream(&self, has_jitter: bool) {
        let mut locked = self.locked.lock();
        let is_open = locked.error().is_none();
        let ticket = locked.ticket.as_mut().filter(|_| is_open);
        let publish = ticket.and_then(|ticket| ticket.become_stream(has_jitter));
        drop(locked);
        if let Some(publish) = publish {
            publish();
        }
    }
}

// No foreign code runs under the lock, so a panic cannot leave the state half changed.
impl UnwindSafe for WorkState {}
impl RefUnwindSafe for WorkState {}

/// Has the work's ticket tell it of a close.
pub(crate) fn attach<W: Work + ?Sized>(work: &Arc<W>) {
    let locked = work.state().locked.lock();
    let is_closed = locked.ticket.as_ref().is_some_and(|it| work.clone().park(it).is_ready());
    drop(locked);
    if is_closed {
        work.clone().on_ticket_closed();
    }
}

/// Moves the work to the scope of this ticket. The work has that one before it gives back the one that
/// it had, so it is never uncounted.
pub(crate) fn move_to<W: Work + ?Sized>(work: &Arc<W>, ticket: Ticket) {
    let mut locked = work.state().locked.lock();
    // A close of the old ticket holds for the new one too. But one scope may admit work that another
    // scope of its tree has refused.
    let is_same_tree = locked.scope.is_related_to(ticket.scope());
    if let Some(error) = locked.error()
        && !(is_same_tree && error.reason() == Reason::Refused)
    {
        locked.error = Some(error);
    }
    let old_scope = mem::replace(&mut locked.scope, ticket.scope().clone());
    let old_ticket = locked.ticket.replace(ticket);
    drop(locked);
    if let Some(mut old_ticket) = old_ticket {
        old_ticket.count_as(Outcome::Uncounted);
    }
    drop(old_scope);
    attach(work);
    // Another thread may have let go of the work meanwhile.
    change(work, |_| {});
}

pub(crate) fn hold<W: Work + ?Sized>(work: &Arc<W>, holder: Holder) {
    change(work, |locked| locked.holders.0[holder as usize] += 1);
}

pub(crate) fn release<W: Work + ?Sized>(work: &Arc<W>, holder: Holder) {
    change(work, |locked| locked.holders.0[holder as usize] -= 1);
}

/// Adds a [`Holder::AwaitedStop`].
pub(super) fn await_stop(work: &Arc<dyn Work>) {
    let state = work.state();
    let holder = state.locked.lock().ticket.as_ref().and_then(Ticket::holder_if_ordinary);
    let mut listing = holder.map(|it| Box::new(state.scope().list(Listed::AwaitsTheStop(it))));
    change(work, |locked| {
        locked.holders.0[Holder::AwaitedStop as usize] += 1;
        if locked.listing.is_none() {
            locked.listing = listing.take();
        }
    });
}

/// Changes who holds the work, and then gives its ticket back or takes one if that calls for it.
fn change<W: Work + ?Sized>(work: &Arc<W>, change: impl FnOnce(&mut Locked)) {
    let state = work.state();
    // It is declared first so that it is dropped last: outside the lock, and after a new ticket is taken.
    let mut ended_listing = None;
    let mut locked = state.locked.lock();
    change(&mut locked);
    if !locked.holders.await_the_stop() {
        mem::swap(&mut ended_listing, &mut locked.listing);
    }
    if locked.holders.want_a_ticket() == locked.ticket.is_some() {
        return;
    }
    if locked.ticket.is_none() {
        drop(locked);
        count_again(work, ended_listing.is_some());
    } else if locked.holders.count(Holder::Marker) > 0 {
        drop(locked);
        give_ticket_back_once_settled(work.clone());
    } else if let Some(ticket) = locked.take_ticket() {
        drop(locked);
        if state.is_owner {
            ticket.count_towards_pace();
        }
    }
}

#[cold]
fn give_ticket_back_once_settled<W: Work + ?Sized>(work: Arc<W>) {
    let weak = Arc::downgrade(&work);
    let timer = Timer::new(driver::now() + MARKERS_SETTLE, move || {
        let Some(work) = weak.upgrade() else { return };
        let mut locked = work.state().locked.lock();
        let ticket = if locked.holders.want_a_ticket() { None } else { locked.take_ticket() };
        drop(locked);
        drop(ticket);
    });
    let earlier = work.state().locked.lock().settling.replace(timer);
    drop(earlier);
}

#[cold]
fn count_again<W: Work + ?Sized>(work: &Arc<W>, was_ordinary: bool) {
    let state = work.state();
    let (scope, site) = (state.scope(), state.site);
    let admitted = match state.error() {
        None => Ticket::admit(&scope, Admission::Continuing, Kind::Permit, site),
        Some(_) => None,
    };
    let mut ticket = admitted.unwrap_or_else(|| Ticket::refused(&scope, site));
    // Its first ticket has counted it already.
    ticket.count_as(Outcome::Uncounted);
    if was_ordinary {
        ticket.insist_on_ordinary();
    }
    move_to(work, ticket);
}
