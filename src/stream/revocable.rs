//! A stream whose source the manager can take away.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};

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
    shared: Arc<Shared<T>>,
    starter: Starter,
    ending: E,
    terminated: bool,
}

struct Shared<T> {
    live: RevocableCell<Live<T>>,
    /// It is set before `live` is taken from the consumer.
    error: OnceLock<ShutdownInProgress>,
}

/// It is empty once the stream has ended.
struct Live<T>(Option<Parts<T>>);

struct Parts<T> {
    source: BoxStream<'static, T>,
    passivation: Option<Box<dyn Passivation<T>>>,
    registration: Registration,
    runtime: Option<Handle>,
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
        let Some(Parts { source, passivation, registration, runtime }) = self.0.take() else {
            return;
        };
        catch_panic(|| drop(source));
        if let Some(passivation) = passivation {
            passivation::spawn(passivation, registration, if_open, runtime.as_ref());
        }
    }

    fn error(&self) -> Option<ShutdownInProgress> {
        self.0.as_ref()?.registration.ticket().error()
    }
}

impl<T> Drop for Live<T> {
    fn drop(&mut self) {
        self.end(Outcome::Dropped);
    }
}

impl<T> Shared<T> {
    /// Takes the source of a closed stream away, unless it is being polled at this moment.
    fn revoke(&self, retry: &Waker) -> Option<Live<T>> {
        let keep_error = |live: &Live<T>| {
            live.error().map(|error| self.error.set(error));
            true
        };
        self.live.take_if(keep_error, retry)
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
                let shared =
                    Arc::new(Shared { live: RevocableCell::new(None), error: error.into() });
                return Self { shared, starter: Starter::current(), ending, terminated: false };
            }
        };
        let (starter, runtime) = (registration.starter(), Handle::try_current().ok());
        let parts = Parts { source, passivation, registration, runtime: runtime.clone() };
        let live = RevocableCell::new(Some(Live(Some(parts))));
        let shared = Arc::new(Shared { live, error: OnceLock::new() });

        let revoker = Waker::from(Arc::new(Revoker { shared: Arc::downgrade(&shared), runtime }));
        let is_closed = shared.live.poll_with(&mut Context::from_waker(&revoker), |live, cx| {
            Poll::Ready(
                live.0.as_mut().is_some_and(|it| it.registration.poll_closed(cx).is_ready()),
            )
        });
        if is_closed == Poll::Ready(Some(true)) {
            revoker.wake();
        }
        Self { shared, starter, ending, terminated: false }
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
        let polled = self.shared.live.poll_with(cx, Live::poll_next);
        let error = match (polled, self.shared.error.get()) {
            (Poll::Ready(Some(Some(item))), _) => return Poll::Ready(Some(E::pass(item))),
            (Poll::Ready(Some(None)), _) => None,
            (Poll::Pending, None) => return Poll::Pending,
            (Poll::Pending | Poll::Ready(None), error) => error.cloned(),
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

/// What the ticket wakes when it is closed, in place of the consumer.
struct Revoker<T> {
    shared: Weak<Shared<T>>,
    runtime: Option<Handle>,
}

impl<T: 'static> Wake for Revoker<T> {
    fn wake(self: Arc<Self>) {
        let retry = Waker::from(self.clone());
        let Some(live) = self.shared.upgrade().and_then(|shared| shared.revoke(&retry)) else {
            return;
        };
        // A source may be slow to drop, or need its runtime for that, so it gets a task. A runtime
        // that has shut down drops the task here, and the source with it.
        match &self.runtime {
            Some(runtime) => drop(runtime.spawn(async move { drop(live) })),
            None => drop(live),
        }
    }
}
