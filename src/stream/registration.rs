//! A stream's ticket, and its link to the work that started it.

use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

use super::current;
use super::started::Cut;
use super::work::{Owner, Work};
use crate::registry::{Kind, Outcome, Reason, Site};
use crate::schedule::plan::Stage;
use crate::scope::{Scope, ShutdownInProgress, Ticket};

pub(crate) enum Registration {
    Alone(Ticket),
    /// It was started by work that has an owner, who must hear what becomes of it.
    Linked(Link),
}

impl Registration {
    /// Admits a stream if the scope is open, or if current work may start one in it.
    pub(crate) fn admit(scope: &Scope, site: Site) -> Result<Self, ShutdownInProgress> {
        let ticket = current::admit(scope, Kind::Stream, site).ok_or_else(|| scope.refuse())?;
        Ok(Self::new(ticket, current::owned_work()))
    }

    pub(super) fn new(ticket: Ticket, started_by: Option<Arc<Work>>) -> Self {
        match started_by {
            None => Self::Alone(ticket),
            Some(work) => Self::Linked(Link::new(ticket, &work)),
        }
    }

    pub(super) fn ticket(&self) -> &Ticket {
        match self {
            Self::Alone(ticket) => ticket,
            Self::Linked(link) => &link.0.ticket,
        }
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Alone(ticket) => ticket.is_closed(),
            Self::Linked(link) => link.0.is_closed(),
        }
    }

    /// Arranges for a close to wake this task. The caller must have just seen the stream open.
    #[inline]
    pub(super) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Alone(ticket) => ticket.poll_closed(cx),
            Self::Linked(link) => link.0.poll_closed(cx),
        }
    }

    /// The error of a stream that has been seen closed. It runs no foreign code.
    pub(super) fn error(&self) -> ShutdownInProgress {
        self.ticket().error().unwrap_or_else(|| self.ticket().scope().error(Reason::Closed))
    }

    /// The stream will end with an item of the caller's choice, or quietly, in place of the error.
    pub(super) fn choose_ending(&self) {
        if let Self::Linked(Link(linked)) = self
            && !linked.has_own_ending.swap(true, Ordering::Relaxed)
            && let Some(work) = linked.work.upgrade()
        {
            work.with(|state| state.started.own_endings += 1);
        }
    }

    /// The source has ended by itself. Otherwise the stream is counted as dropped.
    pub(super) fn finish(&mut self) {
        match self {
            Self::Alone(ticket) => ticket.count_as(Outcome::Finished),
            Self::Linked(link) => link.0.has_finished.store(true, Ordering::Relaxed),
        }
    }

    /// Ends the stream if it is still open, and returns how it has ended. It stays held.
    pub(super) fn end(&self, if_open: Outcome) -> Outcome {
        if let Self::Linked(link) = self {
            link.0.stop_standing_in();
        }
        self.ticket().end(if_open)
    }

    pub(super) fn starter(&self) -> Starter {
        match self {
            Self::Alone(_) => Starter::default(),
            Self::Linked(link) => Starter(link.0.work.clone()),
        }
    }
}

/// The work that started a stream, if any did.
#[derive(Clone, Default)]
pub(super) struct Starter(Weak<Work>);

impl Starter {
    pub(super) fn current() -> Self {
        Self(current::owned_work().as_ref().map_or_else(Weak::new, Arc::downgrade))
    }

    /// Tells the starter, and whichever work is polling the stream, that it has been cut short. Call
    /// it before the consumer learns of that, since the consumer may swallow the error.
    pub(super) fn note_cut(&self, error: &ShutdownInProgress, has_own_ending: bool) {
        for work in self.0.upgrade().into_iter().chain(current::owned_work()) {
            let is_direct = current::is_called_by_owner(&work);
            let cut = Cut { error: error.clone(), has_own_ending, is_direct };
            work.with(|state| state.started.note_cut(cut));
        }
    }
}

/// Tells the current work that this error is about to be returned to it.
pub(super) fn note_refusal(error: ShutdownInProgress) -> ShutdownInProgress {
    if let Some(work) = current::owned_work() {
        let is_direct = current::is_called_by_owner(&work);
        work.with(|state| state.started.note_refusal(error.clone(), is_direct));
    }
    error
}

/// The stream's own handle to its link. Its ticket has another, as its waker.
pub(crate) struct Link(Arc<Linked>);

// Relaxed is enough for the flags, because no other data is published with them.
struct Linked {
    ticket: Ticket,
    work: Weak<Work>,
    consumer: AtomicWaker,
    is_stand_in: AtomicBool,
    has_own_ending: AtomicBool,
    has_finished: AtomicBool,
}

// `AtomicWaker` lacks this marker, but a panic leaves it and the flags usable.
impl RefUnwindSafe for Linked {}

impl Link {
    fn new(ticket: Ticket, work: &Arc<Work>) -> Self {
        // A stream in any other scope would not be closed when the work's scope is.
        let is_stand_in = work.with(|state| ticket.scope().is_within(state.scope()));
        work.change(|state| state.started.stand_ins += usize::from(is_stand_in));
        let linked = Arc::new(Linked {
            ticket,
            work: Arc::downgrade(work),
            consumer: AtomicWaker::new(),
            is_stand_in: is_stand_in.into(),
            has_own_ending: false.into(),
            has_finished: false.into(),
        });
        if linked.ticket.park(linked.clone().into()).is_ready() {
            linked.wake_by_ref();
        }
        Self(linked)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let linked = &self.0;
        linked.stop_standing_in();
        // Otherwise the link and its ticket would keep each other alive.
        let _ = linked.ticket.park(Waker::noop().clone());
        if let Some(work) = linked.work.upgrade() {
            let had_own_ending = linked.has_own_ending.load(Ordering::Relaxed);
            work.with(|state| state.started.own_endings -= usize::from(had_own_ending));
        }
    }
}

impl Linked {
    /// A stream with an ending of its own also closes when the work that started it is closed and
    /// polls it, so that the ending can be given. One that is polled elsewhere is left alone.
    fn is_closed(&self) -> bool {
        if self.has_own_ending.load(Ordering::Relaxed)
            && let Some(work) = current::owned_work()
            && Arc::as_ptr(&work) == self.work.as_ptr()
            && let Some(error) = work.error()
        {
            self.ticket.end(Outcome::Closed(error.reason()));
        }
        self.ticket.is_closed()
    }

    fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.consumer.register(cx.waker());
        if self.ticket.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Has the work counted for itself again. The stream's ticket is still held at that moment, so
    /// the two are never both uncounted.
    fn stop_standing_in(&self) {
        let was_stand_in = self.is_stand_in.swap(false, Ordering::Relaxed);
        let Some(work) = self.work.upgrade().filter(|_| was_stand_in) else { return };
        // The work had no ticket to be closed by, so it takes this close for its own, unless only a
        // scope below its own has stopped.
        if let Some(error) = self.ticket.error()
            && work.is_stood_in_for()
            && let scope = work.scope()
            && (scope == *self.ticket.scope() || scope.stage() >= Stage::Closing)
        {
            work.close(error);
        }
        work.change(|state| state.started.stand_ins -= 1);
    }
}

impl Drop for Linked {
    fn drop(&mut self) {
        if *self.has_finished.get_mut() {
            self.ticket.count_as(Outcome::Finished);
        }
    }
}

/// The ticket wakes its link when it is closed.
impl Wake for Linked {
    fn wake(self: Arc<Self>) {
        self.stop_standing_in();
        self.work.upgrade().and_then(|work| work.owner()).into_iter().for_each(Owner::on_close);
        self.consumer.take().into_iter().for_each(Waker::wake);
    }
}
