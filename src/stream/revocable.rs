//! A stream whose source the manager can take away.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, FusedStream, Stream};
use tokio::runtime::Handle;

use super::cell::RevocableCell;
use super::ending::{Ending, Wrap};
use super::passivation::{self, Passivation};
use super::registration::{Registration, Starter};
use crate::registry::{Outcome, catch_panic};
use crate::scope::ShutdownInProgress;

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
    live: Arc<RevocableCell<Live<T>>>,
    /// It is set before `live` is taken from the consumer.
    error: Arc<OnceLock<ShutdownInProgress>>,
    starter: Starter,
    ending: E,
    terminated: bool,
}

/// It is empty once the stream has ended.
struct Live<T>(Option<Parts<T>>);

struct Parts<T> {
    source: BoxStream<'static, T>,
    passivation: Option<Box<dyn Passivation<T>>>,
    registration: Registration,
    runtime: Option<Handle>,
    error: Arc<OnceLock<ShutdownInProgress>>,
}

impl<T> Live<T> {
    /// `None` is the source's end. A stream that is closed is pending until it is taken away.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let open = self.0.as_mut().filter(|parts| !parts.registration.is_closed());
        let Some(Parts { source, passivation, registration, .. }) = open else {
            return Poll::Pending;
        };
        let item = ready!(source.poll_next_unpin(cx));
        match (&item, passivation) {
            (Some(item), Some(passivation)) => passivation.note(item),
            (Some(_), None) => {}
            (None, _) => {
                registration.finish();
                self.end(Outcome::Finished);
            }
        }
        Poll::Ready(item)
    }

    fn end(&mut self, if_open: Outcome) {
        let Some(Parts { source, passivation, registration, runtime, .. }) = self.0.take() else {
            return;
        };
        catch_panic(|| drop(source));
        if let Some(passivation) = passivation {
            passivation::spawn(passivation, registration, if_open, runtime.as_ref());
        }
    }

    /// Leaves the error where the consumer will find it.
    fn keep_error(&self) {
        if let Some(Parts { registration, error, .. }) = &self.0 {
            error.get_or_init(|| registration.error());
        }
    }
}

impl<T> Drop for Live<T> {
    fn drop(&mut self) {
        self.end(Outcome::Dropped);
    }
}

impl<T: 'static, E> Revocable<T, E> {
    pub(super) fn with_hook(
        source: BoxStream<'static, T>,
        admission: Result<Registration, ShutdownInProgress>,
        passivation: Option<Box<dyn Passivation<T>>>,
        ending: E,
    ) -> Self {
        let registration = match admission {
            Ok(registration) => registration,
            Err(error) => {
                let (live, error) = (Arc::new(RevocableCell::new(None)), Arc::new(error.into()));
                return Self {
                    live,
                    error,
                    starter: Starter::current(),
                    ending,
                    terminated: false,
                };
            }
        };
        let (starter, runtime) = (registration.starter(), Handle::try_current().ok());
        let error = Arc::<OnceLock<_>>::default();
        let parts = Parts { source, passivation, registration, runtime, error: error.clone() };
        let live = Arc::new(RevocableCell::new(Some(Live(Some(parts)))));

        // The ticket wakes the revoker when it is closed, in place of the consumer.
        let revoker = live.revoker(Live::keep_error);
        let closed = live.poll_with(&mut Context::from_waker(&revoker), |live, cx| {
            Poll::Ready(live.0.as_mut().map(|parts| parts.registration.poll_closed(cx)))
        });
        if closed.map(Option::flatten) == Poll::Ready(Some(Poll::Ready(()))) {
            revoker.wake();
        }
        Self { live, error, starter, ending, terminated: false }
    }

    pub(crate) fn new(
        source: BoxStream<'static, T>,
        admission: Result<Registration, ShutdownInProgress>,
        ending: E,
    ) -> Self {
        Self::with_hook(source, admission, None, ending)
    }
}

impl<T, E: Ending<T> + Unpin> Stream for Revocable<T, E> {
    type Item = E::Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.terminated {
            return Poll::Ready(None);
        }
        let error = match ready!(self.live.poll_with(cx, Live::poll_next)) {
            Some(Some(item)) => return Poll::Ready(Some(E::pass(item))),
            Some(None) => None,
            None => self.error.get().cloned(),
        };
        self.terminated = true;
        Poll::Ready(error.and_then(|error| {
            self.starter.note_cut(&error, false);
            self.ending.last(error)
        }))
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
