//! A stream's ticket, and its link to the [`Owner`] whose code started it.
//!
//! The link keeps two promises, which `tests/loom/record.rs` checks:
//!
//! 1. The owner hears of a cut before the stream's consumer does. So if the consumer then ends the
//!    owner's output, the owner knows of the cut when it sees that end.
//! 2. The owner hears of the stream's close even if nobody polls the stream.

use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use super::current;
use super::work::{Owner, StreamEvent};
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
        Ok(Self::new(ticket, current::owner()))
    }

    pub(super) fn new(ticket: Ticket, started_by: Option<Arc<dyn Owner>>) -> Self {
        match started_by {
            None => Self::Alone(ticket),
            Some(owner) => Self::Linked(Link::new(ticket, &owner)),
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
        if let Self::Linked(Link { shared, owner_closed: owner_closed @ None }) = self
            && let Some(owner) = shared.owner.upgrade()
        {
            *owner_closed = Some(Box::new(owner.state().listen()));
            owner.on_stream(StreamEvent::ChoseEnding);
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
            Self::Linked(link) => Starter(Some(link.shared.owner.clone())),
        }
    }
}

/// The owner that started a stream, if any did.
#[derive(Clone, Default)]
pub(super) struct Starter(Option<Weak<dyn Owner>>);

impl Starter {
    pub(super) fn current() -> Self {
        Self(current::owner().as_ref().map(Arc::downgrade))
    }

    /// Tells the starter, and whichever owner is polling the stream, that it has been cut short. Call
    /// it before the consumer learns of that, since the consumer may swallow the error.
    pub(super) fn note_cut(&self, error: &ShutdownInProgress, has_own_ending: bool) {
        let starter = self.0.as_ref().and_then(Weak::upgrade);
        for owner in starter.into_iter().chain(current::owner()) {
            let met_by = current::met_by(&*owner);
            owner.on_stream(match has_own_ending {
                true => StreamEvent::EndedItsOwnWay(met_by),
                false => StreamEvent::Cut(error.clone(), met_by),
            });
        }
    }
}

/// Tells the current owner that this error is about to be returned to its code.
pub(super) fn note_refusal(error: ShutdownInProgress) -> ShutdownInProgress {
    if let Some(owner) = current::owner() {
        let met_by = current::met_by(&*owner);
        owner.on_stream(StreamEvent::Refused(error.clone(), met_by));
    }
    error
}

pub(crate) struct Link {
    shared: Arc<SharedLink>,
    /// Only a stream with an ending of its own has this.
    owner_closed: Option<Box<Listener>>,
}

/// The part of a link that its ticket holds too, as its waker.
struct SharedLink {
    ticket: Ticket,
    owner: Weak<dyn Owner>,
    consumer: AtomicWaker,
    // Relaxed is enough for these two, because they are read only by whoever drops the last handle.
    has_finished: AtomicBool,
    was_closed: AtomicBool,
}

// `AtomicWaker` lacks this marker, but a panic leaves it and the flags usable.
impl RefUnwindSafe for SharedLink {}

impl SharedLink {
    fn tell(&self, event: StreamEvent) {
        if let Some(owner) = self.owner.upgrade() {
            owner.on_stream(event);
        }
    }
}

impl Link {
    fn new(ticket: Ticket, owner: &Arc<dyn Owner>) -> Self {
        let shared = Arc::new(SharedLink {
            ticket,
            owner: Arc::downgrade(owner),
            consumer: AtomicWaker::default(),
            has_finished: AtomicBool::new(false),
            was_closed: AtomicBool::new(false),
        });
        if shared.ticket.park(shared.clone().into(), None).is_ready() {
            shared.wake_by_ref();
        }
        Self { shared, owner_closed: None }
    }

    /// A stream with an ending of its own closes with its owner, so that the ending can still be given.
    /// But one that a task of its own polls may have nothing to do with the owner's output. That one
    /// closes early only if it is merely waiting for its turn in a spread.
    fn is_closed(&self) -> bool {
        let SharedLink { ticket, owner, .. } = &*self.shared;
        if self.owner_closed.is_some()
            && let Some(owner) = owner.upgrade()
            && let Some(error) = owner.state().error()
            && (current::owner().is_some_and(|current| Arc::ptr_eq(&current, &owner))
                || ticket.scope().stage() == Stage::Closing)
        {
            ticket.count_towards_pace();
            ticket.end(Outcome::Closed(error.reason()));
        }
        ticket.is_closed()
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.shared.consumer.register(cx.waker());
        if let Some(owner_closed) = &mut self.owner_closed {
            let _ = owner_closed.poll_fired(cx);
        }
        if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Otherwise the link and its ticket would keep each other alive.
        let _ = self.shared.ticket.park(Waker::noop().clone(), None);
        if self.owner_closed.is_some() {
            self.shared.tell(StreamEvent::GaveUpEnding);
        }
    }
}

impl Drop for SharedLink {
    fn drop(&mut self) {
        if *self.has_finished.get_mut() {
            self.ticket.count_as(Outcome::Finished);
        }
        self.ticket.count_towards_pace();
        if *self.was_closed.get_mut() {
            self.tell(StreamEvent::Released);
        }
    }
}

/// The ticket wakes its link when it is closed.
impl Wake for SharedLink {
    fn wake(self: Arc<Self>) {
        if let Some(error) = self.ticket.error()
            && !self.was_closed.swap(true, Ordering::Relaxed)
        {
            self.tell(StreamEvent::Closed(error.reason()));
        }
        // The consumer may drop the stream as soon as it wakes, and must then have the last handle.
        let consumer = self.consumer.take();
        drop(self);
        if let Some(consumer) = consumer {
            consumer.wake();
        }
    }
}
