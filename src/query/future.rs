//! Tracking the stream that a handler returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use pin_project::pin_project;

use crate::scope::ShutdownInProgress;
use crate::stream::ending::Wrap;
use crate::stream::{Opening, Revocable, Tracked};

/// The future of a [`QueryService`](super::QueryService). Dropping it drops the handler's future and
/// releases the query.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, E = Wrap, const REVOCABLE: bool = false> {
    #[pin]
    opening: Opening<F>,
    ending: E,
}

impl<F, E, const REVOCABLE: bool> ResponseFuture<F, E, REVOCABLE> {
    pub(super) fn new(opening: Opening<F>, ending: E) -> Self {
        Self { opening, ending }
    }
}

impl<F, E: Copy, S, Error> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<S, Error>>,
    Error: From<ShutdownInProgress>,
{
    type Output = Result<Tracked<S, E>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.opening
            .poll(cx)
            .map_ok(|(source, ticket)| Tracked::new(source, Ok(ticket), *this.ending))
    }
}

impl<F, E: Copy, S, Error> Future for ResponseFuture<F, E, true>
where
    F: Future<Output = Result<S, Error>>,
    S: Stream + Send + 'static,
    Error: From<ShutdownInProgress>,
{
    type Output = Result<Revocable<S::Item, E>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.opening.poll(cx).map_ok(|(source, ticket)| {
            Revocable::without_hook(source.boxed(), ticket).with_ending(*this.ending)
        })
    }
}

impl<F, E, const REVOCABLE: bool> fmt::Debug for ResponseFuture<F, E, REVOCABLE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
