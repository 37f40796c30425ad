//! A stream whose source the manager can take away.
//!
//! The source lies in a cell, and whoever takes it out may end it. The consumer takes it for each
//! poll, so that no foreign code runs under the lock. A close that finds the cell empty leaves the
//! ending to the consumer, which reads the ticket's flag under the lock before it puts it back.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, FusedStream, Stream};
use tokio::runtime::Handle;

use super::Permit;
use super::ending::{Ending, Wrap};
use super::passivation::{self, Passivation};
use crate::registry::{Outcome, contain};
use crate::scope::{Kind, ShutdownInProgress, Ticket};
use crate::sync::Mutex;

/// A boxed stream that follows the rules of [`Tracked`](crate::Tracked), except that its source is
/// dropped as soon as it is closed, polled or not.
///
/// It comes from [`track_revocable`](crate::ShutdownManager::track_revocable),
/// [`activate`](crate::ShutdownManager::activate) or a revocable `QueryLayer`.
///
/// # Cancel safety
///
/// It buffers nothing, so taking its next item is as cancel safe as taking the source's.
#[must_use = "a tracked stream delays shutdown until it ends or is dropped"]
pub struct Revocable<T, E = Wrap> {
    cell: Arc<Mutex<Cell<T>>>,
    ending: E,
    terminated: bool,
}

struct Cell<T> {
    live: Option<Live<T>>,
    error: Option<ShutdownInProgress>,
    consumer: Option<Waker>,
}

/// Dropping it is the one way in which the stream ends.
struct Live<T>(Option<Parts<T>>);

struct Parts<T> {
    source: BoxStream<'static, T>,
    passivation: Option<Box<dyn Passivation<T>>>,
    ticket: Ticket,
    runtime: Option<Handle>,
}

impl<T> Live<T> {
    fn parts(&mut self) -> &mut Parts<T> {
        self.0.as_mut().expect("only `drop` takes the parts")
    }
}

impl<T> Drop for Live<T> {
    fn drop(&mut self) {
        let Some(Parts { source, passivation, ticket, runtime }) = self.0.take() else { return };
        contain(|| drop(source));
        if let Some(passivation) = passivation {
            passivation::spawn(passivation, ticket, runtime.as_ref());
        }
    }
}

impl<T: 'static> Revocable<T> {
    pub(super) fn new(
        source: BoxStream<'static, T>,
        passivation: Option<Box<dyn Passivation<T>>>,
        ticket: Ticket,
    ) -> Self {
        let this = Self::empty(None);
        let runtime = Handle::try_current().ok();
        let revoker = Revoker { cell: Arc::downgrade(&this.cell), runtime: runtime.clone() };
        // If the ticket is closed already, `put_back` sees it.
        let _ = ticket.park(Waker::from(Arc::new(revoker)));
        this.put_back(Live(Some(Parts { source, passivation, ticket, runtime })), None);
        this
    }

    pub(crate) fn without_hook(source: BoxStream<'static, T>, ticket: Ticket) -> Self {
        Self::new(source, None, ticket)
    }

    pub(crate) fn refused(error: ShutdownInProgress) -> Self {
        Self::empty(Some(error))
    }

    fn empty(error: Option<ShutdownInProgress>) -> Self {
        let cell = Cell { live: None, error, consumer: None };
        Self { cell: Arc::new(Mutex::new(cell)), ending: Wrap, terminated: false }
    }

    #[cfg(feature = "tower")]
    pub(crate) fn with_ending<E>(self, ending: E) -> Revocable<T, E> {
        Revocable { cell: self.cell, ending, terminated: self.terminated }
    }
}

impl Permit {
    /// Like [`ShutdownManager::track_revocable`](crate::ShutdownManager::track_revocable), but
    /// admitted as [`track`](Self::track) is: even while draining, until this permit is closed.
    #[track_caller]
    pub fn track_revocable<S>(&self, stream: S) -> Revocable<S::Item>
    where
        S: Stream<Item: 'static> + Send + 'static,
    {
        match self.child(Kind::Stream, Location::caller()) {
            Ok(ticket) => Revocable::without_hook(stream.boxed(), ticket),
            Err(error) => Revocable::refused(error),
        }
    }
}

impl<T, E> Revocable<T, E> {
    /// Returns false if the stream has been closed, and ends it instead.
    fn put_back(&self, mut live: Live<T>, consumer: Option<Waker>) -> bool {
        let mut cell = self.cell.lock();
        let ticket = &live.parts().ticket;
        if ticket.is_closed() {
            cell.error = Some(ticket.error());
            return false;
        }
        let _dropped_after_the_lock = std::mem::replace(&mut cell.consumer, consumer);
        cell.live = Some(live);
        drop(cell);
        true
    }
}

impl<T, E: Ending<T> + Unpin> Stream for Revocable<T, E> {
    type Item = E::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let live = self.cell.lock().live.take();
        if let Some(mut live) = live {
            let Parts { source, passivation, ticket, .. } = live.parts();
            match if ticket.is_closed() { Poll::Pending } else { source.poll_next_unpin(cx) } {
                Poll::Ready(Some(item)) => {
                    if let Some(passivation) = passivation {
                        passivation.note(&item);
                    }
                    self.put_back(live, None);
                    return Poll::Ready(Some(E::pass(item)));
                }
                Poll::Ready(None) => ticket.set_outcome(Outcome::Finished),
                Poll::Pending => {
                    if self.put_back(live, Some(cx.waker().clone())) {
                        return Poll::Pending;
                    }
                }
            }
        }
        self.terminated = true;
        let error = self.cell.lock().error.take();
        Poll::Ready(error.and_then(|error| self.ending.last(error)))
    }
}

impl<T, E: Ending<T> + Unpin> FusedStream for Revocable<T, E> {
    fn is_terminated(&self) -> bool {
        self.terminated
    }
}

impl<T, E> fmt::Debug for Revocable<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revocable").field("terminated", &self.terminated).finish_non_exhaustive()
    }
}

/// What the ticket wakes when it is closed.
struct Revoker<T> {
    cell: Weak<Mutex<Cell<T>>>,
    runtime: Option<Handle>,
}

impl<T: 'static> Wake for Revoker<T> {
    fn wake(self: Arc<Self>) {
        let Some(cell) = self.cell.upgrade() else { return };
        let mut cell = cell.lock();
        let Some(mut live) = cell.live.take() else { return };
        cell.error = Some(live.parts().ticket.error());
        let consumer = cell.consumer.take();
        drop(cell);
        // A source may be slow to drop, or need its runtime for that, so it gets a task. A runtime
        // that has shut down drops the task here, and the source with it.
        match &self.runtime {
            Some(runtime) => drop(runtime.spawn(async move { drop(live) })),
            None => drop(live),
        }
        consumer.into_iter().for_each(Waker::wake);
    }
}
