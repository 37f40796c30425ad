//! The stream adapter.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::{FusedStream, Stream};
use pin_project::pin_project;

use super::ending::{Ending, LastItem, Quiet, Wrap};
use super::registration::{Registration, Starter};
use crate::registry::poll_budget;
use crate::scope::ShutdownInProgress;

/// A stream that its [manager](crate::ShutdownManager::track) can close.
///
/// It passes the source's items on until the source ends or the manager closes it. Once closed, it
/// never polls the source again: the next poll drops the source and yields the
/// [ending](crate::ending), and every later one yields `None`.
///
/// `Tracked<S>` comes from `track`, and `Tracked<S, ending::Convert>` from `track_fallible`.
///
/// It is `Send`, `Sync` and `Unpin` when the source is.
///
/// # Cancel safety
///
/// It buffers nothing, so taking its next item is as cancel safe as taking the source's.
#[pin_project]
#[must_use = "a tracked stream delays shutdown until it is polled to its end or dropped"]
pub struct Tracked<S, E = Wrap> {
    #[pin]
    state: State<S>,
    ending: E,
}

#[pin_project(project = Projected)]
enum State<S> {
    // The fields are in this order so that the source is gone before the stream stops counting.
    Open {
        #[pin]
        source: S,
        registration: Registration,
    },
    Refused(ShutdownInProgress, Starter),
    Done,
}

impl<S, E> Tracked<S, E> {
    pub(crate) fn new(
        source: S,
        admission: Result<Registration, ShutdownInProgress>,
        ending: E,
    ) -> Self {
        let state = match admission {
            Ok(registration) => State::Open { source, registration },
            Err(error) => State::Refused(error, Starter::current()),
        };
        Self { state, ending }
    }

    /// Ends with an item made from the error. The items are the source's, not wrapped in `Ok`.
    ///
    /// ```
    /// # use futures::{StreamExt, stream};
    /// # futures::executor::block_on(async {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let words = streams.track(stream::repeat("tick")).end_with(|_| "goodbye");
    /// streams.shutdown();
    /// assert_eq!(words.collect::<Vec<_>>().await, ["goodbye"]);
    /// # });
    /// ```
    pub fn end_with<F>(mut self, last_item: F) -> Tracked<S, LastItem<F>>
    where
        S: Stream,
        F: FnOnce(ShutdownInProgress) -> S::Item,
    {
        self.state.choose_ending();
        Tracked { state: self.state, ending: LastItem(Some(last_item)) }
    }

    /// Ends with nothing, so the consumer cannot tell a cut from a complete stream. The items are
    /// the source's, not wrapped in `Ok`.
    ///
    /// ```
    /// # use futures::{StreamExt, stream};
    /// # futures::executor::block_on(async {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let mut words = streams.track(stream::repeat("tick")).end_quietly();
    /// streams.shutdown();
    /// assert_eq!(words.next().await, None);
    /// # });
    /// ```
    pub fn end_quietly(mut self) -> Tracked<S, Quiet> {
        self.state.choose_ending();
        Tracked { state: self.state, ending: Quiet }
    }
}

impl<S> State<S> {
    fn choose_ending(&mut self) {
        match self {
            Self::Open { registration, .. } => registration.choose_ending(),
            Self::Refused(error, starter) => starter.note_cut(error, true),
            Self::Done => {}
        }
    }

    /// Drops the source, and gives the error if the stream has not ended already.
    #[cold]
    fn poll_close(
        mut self: Pin<&mut Self>,
        has_own_ending: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Option<ShutdownInProgress>> {
        let (error, starter) = match &*self {
            Self::Open { registration, .. } => (registration.error(), registration.starter()),
            Self::Refused(error, starter) => {
                ready!(poll_budget(cx));
                (error.clone(), starter.clone())
            }
            Self::Done => return Poll::Ready(None),
        };
        starter.note_cut(&error, has_own_ending);
        self.set(Self::Done);
        Poll::Ready(Some(error))
    }
}

impl<S: Stream, E: Ending<S::Item>> Stream for Tracked<S, E> {
    type Item = E::Item;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        if let Projected::Open { source, registration } = this.state.as_mut().project()
            && !registration.is_closed()
        {
            match source.poll_next(cx) {
                Poll::Ready(Some(item)) => return Poll::Ready(Some(E::pass(item))),
                Poll::Ready(None) => {
                    registration.finish();
                    this.state.set(State::Done);
                    return Poll::Ready(None);
                }
                Poll::Pending if registration.poll_closed(cx).is_pending() => return Poll::Pending,
                Poll::Pending => {}
            }
        }
        let error = ready!(this.state.poll_close(E::REPLACES_THE_ERROR, cx));
        Poll::Ready(error.and_then(|error| this.ending.last(error)))
    }

    /// A close can replace the rest of the items with an ending, or add one after the last.
    fn size_hint(&self) -> (usize, Option<usize>) {
        match &self.state {
            State::Open { source, .. } => {
                (0, source.size_hint().1.and_then(|most| most.checked_add(1)))
            }
            State::Refused(..) => (0, Some(1)),
            State::Done => (0, Some(0)),
        }
    }
}

impl<S: Stream, E: Ending<S::Item>> FusedStream for Tracked<S, E> {
    fn is_terminated(&self) -> bool {
        matches!(self.state, State::Done)
    }
}

impl<S, E> fmt::Debug for Tracked<S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match &self.state {
            State::Open { registration, .. } if registration.ticket().is_closed() => "closed",
            State::Open { .. } => "open",
            State::Refused(..) => "refused",
            State::Done => "done",
        };
        f.debug_struct("Tracked").field("state", &state).finish_non_exhaustive()
    }
}
