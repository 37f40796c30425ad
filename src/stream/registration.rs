//! A stream's ticket, and its link to the work that started it.
//!
//! The link keeps two promises to that work's owner, which `tests/loom/links.rs` checks:
//!
//! 1. A cut is noted in the work before the stream's consumer learns of it. So if the consumer then
//!    ends the owner's output, the owner finds the cut when it sees that end.
//! 2. The owner hears of the stream's close even if nobody polls the stream.

use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use super::current;
use super::cuts::Cut;
use super::work::Work;
use crate::registry::{Kind, Listener, Outcome, Reason, Site};
use crate::schedule::plan::Stage;
use crate::scope::{Scope, ShutdownInProgress, Ticket};
use crate::sync::AtomicWaker;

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
            Self::Linked(link) => &link.shared.ticket,
        }
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Alone(ticket) => ticket.is_closed(),
            Self::Linked(link) => link.is_closed(),
        }
    }

    /// Arranges for a close to wake this task. The caller must have just seen the stream open.
    #[inline]
    pub(super) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Alone(ticket) => ticket.poll_closed(cx),
            Self::Linked(link) => link.poll_closed(cx),
        }
    }

    /// The error of a stream that has been seen closed. It runs no foreign code.
    pub(super) fn error(&self) -> ShutdownInProgress {
        self.ticket().error().unwrap_or_else(|| self.ticket().scope().error(Reason::Closed))
    }

    /// The stream will end with an item of the caller's choice, or quietly, in place of the error.
    pub(super) fn choose_ending(&mut self) {
        if let Self::Linked(Link { shared, work_closed: work_closed @ None }) = self
            && let Some(work) = shared.work.upgrade()
        {
            work.with_cuts(|cuts| cuts.own_endings += 1);
            *work_closed = Some(Box::new(work.listen()));
        }
    }

    /// The source has ended by itself. Otherwise the stream is counted as dropped.
    pub(super) fn finish(&mut self) {
        match self {
            Self::Alone(ticket) => ticket.count_as(Outcome::Finished),
            Self::Linked(link) => link.shared.has_finished.store(true, Ordering::Relaxed),
        }
    }

    pub(super) fn starter(&self) -> Starter {
        match self {
            Self::Alone(_) => Starter::default(),
            Self::Linked(link) => Starter(link.shared.work.clone()),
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
            let cut = if has_own_ending { Cut::OwnEnding } else { Cut::Error(error.clone()) };
            work.with_cuts(|cuts| cuts.note(cut, current::is_called_by_owner(&work)));
        }
    }
}

/// Tells the current work that this error is about to be returned to it.
pub(super) fn note_refusal(error: ShutdownInProgress) -> ShutdownInProgress {
    if let Some(work) = current::owned_work() {
        // The owner can deal with a refusal that it gets itself. One that a task gets may only make
        // that task stop feeding the output, which is a cut.
        work.with_cuts(|cuts| match current::is_called_by_owner(&work) {
            true => cuts.refusal = Some(error.clone()),
            false => cuts.note(Cut::Error(error.clone()), false),
        });
    }
    error
}

pub(crate) struct Link {
    shared: Arc<SharedLink>,
    /// Only a stream with an ending of its own has this.
    work_closed: Option<Box<Listener>>,
}

/// The part of a link that its ticket holds too, as its waker.
struct SharedLink {
    ticket: Ticket,
    work: Weak<Work>,
    consumer: AtomicWaker,
    // Relaxed is enough for these two, because they are read only by whoever drops the last handle.
    has_finished: AtomicBool,
    was_closed: AtomicBool,
}

// `AtomicWaker` lacks this marker, but a panic leaves it and the flags usable.
impl RefUnwindSafe for SharedLink {}

impl Link {
    fn new(ticket: Ticket, work: &Arc<Work>) -> Self {
        let (work, (consumer, has_finished, was_closed)) = (Arc::downgrade(work), <_>::default());
        let shared = Arc::new(SharedLink { ticket, work, consumer, has_finished, was_closed });
        if shared.ticket.park(shared.clone().into(), None).is_ready() {
            shared.wake_by_ref();
        }
        Self { shared, work_closed: None }
    }

    /// A stream with an ending of its own closes with its work, so that the ending can still be given.
    /// But one that a task of its own polls may have nothing to do with the work's output. That one
    /// closes early only if it is merely waiting for its turn in a spread.
    fn is_closed(&self) -> bool {
        let SharedLink { ticket, work, .. } = &*self.shared;
        if let Some(work) = self.work_closed.as_ref().and_then(|_| work.upgrade())
            && let Some(error) = work.error()
            && (current::owned_work().is_some_and(|current| Arc::ptr_eq(&current, &work))
                || ticket.scope().stage() == Stage::Closing)
        {
            ticket.count_towards_pace();
            ticket.end(Outcome::Closed(error.reason()));
        }
        ticket.is_closed()
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.shared.consumer.register(cx.waker());
        self.work_closed.iter_mut().for_each(|closed| _ = closed.poll_fired(cx));
        if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Otherwise the link and its ticket would keep each other alive.
        let _ = self.shared.ticket.park(Waker::noop().clone(), None);
        if let Some(work) = self.work_closed.as_ref().and_then(|_| self.shared.work.upgrade()) {
            work.with_cuts(|cuts| cuts.own_endings -= 1);
        }
    }
}

impl Drop for SharedLink {
    fn drop(&mut self) {
        if *self.has_finished.get_mut() {
            self.ticket.count_as(Outcome::Finished);
        }
        self.ticket.count_towards_pace();
        if let Some(work) = self.work.upgrade().filter(|_| *self.was_closed.get_mut()) {
            work.with_cuts(|cuts| cuts.closed_and_held -= 1);
        }
    }
}

/// The ticket wakes its link when it is closed.
impl Wake for SharedLink {
    fn wake(self: Arc<Self>) {
        if let (Some(work), Some(error)) = (self.work.upgrade(), self.ticket.error())
            && !self.was_closed.swap(true, Ordering::Relaxed)
        {
            work.with_cuts(|cuts| cuts.closed_and_held += 1);
            work.owner().into_iter().for_each(|owner| owner.on_close(error.reason()));
        }
        // The consumer may drop the stream as soon as it wakes, and must then have the last handle.
        let consumer = self.consumer.take();
        drop(self);
        consumer.into_iter().for_each(Waker::wake);
    }
}
