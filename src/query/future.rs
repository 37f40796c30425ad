//! Tracking the stream that a handler returns.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use pin_project::pin_project;

use super::answer::{Shape, StreamOnly};
use crate::scope::ShutdownInProgress;
use crate::stream::ending::Wrap;
use crate::stream::{Opening, Revocable, Tracked};

/// The future of a [`QueryService`](super::QueryService). Dropping it drops the handler's future and
/// releases the query.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, E = Wrap, const REVOCABLE: bool = false, A = StreamOnly> {
    #[pin]
    opening: Opening<F>,
    ending: E,
    shape: PhantomData<fn() -> A>,
}

impl<F, E, const REVOCABLE: bool, A> ResponseFuture<F, E, REVOCABLE, A> {
    pub(super) fn new(opening: Opening<F>, ending: E) -> Self {
        Self { opening, ending, shape: PhantomData }
    }
}

impl<F, E: Copy, A, Answer, Error> Future for ResponseFuture<F, E, false, A>
where
    F: Future<Output = Result<Answer, Error>>,
    A: Shape<Answer>,
    Error: From<ShutdownInProgress>,
{
    type Output = Result<A::With<Tracked<A::Stream, E>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.opening.poll(cx).map_ok(|(answer, registration)| {
            A::map(answer, |source| Tracked::new(source, Ok(registration), *this.ending))
        })
    }
}

impl<F, E: Copy, A, Answer, Error> Future for ResponseFuture<F, E, true, A>
where
    F: Future<Output = Result<Answer, Error>>,
    A: Shape<Answer, Stream: Send + 'static>,
    Error: From<ShutdownInProgress>,
{
    type Output = Result<A::With<Revocable<<A::Stream as Stream>::Item, E>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.opening.poll(cx).map_ok(|(answer, registration)| {
            A::map(answer, |source| Revocable::new(source.boxed(), Ok(registration), *this.ending))
        })
    }
}

impl<F, E, const REVOCABLE: bool, A> fmt::Debug for ResponseFuture<F, E, REVOCABLE, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
