//! Waits for the handler.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project::pin_project;

use super::exchange::Exchange;
use super::{ShutdownBody, ShutdownLayer};

/// The future of a [`ShutdownService`](super::ShutdownService). Dropping it drops the handler's
/// future and releases the request.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F> {
    #[pin]
    handler: Option<F>,
    exchange: Exchange,
    layer: ShutdownLayer,
}

impl<F> ResponseFuture<F> {
    #[inline]
    pub(super) fn new(handler: Option<F>, exchange: Exchange, layer: ShutdownLayer) -> Self {
        Self { handler, exchange, layer }
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = Result<Response<ShutdownBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.exchange.is_refused() {
            return Poll::Ready(Ok(this.exchange.refusal(this.layer)));
        }
        let (mut head, body) = ready!(this.exchange.poll_handler(this.handler, cx))?.into_parts();
        let body = this.exchange.respond(this.layer, &mut head, body);
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
