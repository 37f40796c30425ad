//! Waits for the handler.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project::pin_project;

use super::ShutdownBody;
use super::response::Exchange;
use crate::stream::loan::Lender;
use crate::stream::{SharedTicket, nested};

const POLLED_AGAIN: &str = "a future is not polled after it is ready";

/// The future of a [`ShutdownService`](super::ShutdownService). Dropping it drops the handler's
/// future and releases the request.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F> {
    // In this order, so that the handler is gone before it stops counting.
    #[pin]
    handler: Option<F>,
    permit: Option<(Lender, Arc<SharedTicket>)>,
    exchange: Option<Exchange>,
}

impl<F> ResponseFuture<F> {
    #[inline]
    pub(super) fn new(
        handler: F,
        permit: Arc<SharedTicket>,
        lender: Lender,
        exchange: Exchange,
    ) -> Self {
        Self { handler: Some(handler), permit: Some((lender, permit)), exchange: Some(exchange) }
    }

    pub(super) fn refused(exchange: Exchange) -> Self {
        Self { handler: None, permit: None, exchange: Some(exchange) }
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
        let mut this = self.project();
        let Some(handler) = this.handler.as_mut().as_pin_mut() else {
            return Poll::Ready(Ok(this.exchange.take().expect(POLLED_AGAIN).refuse(None)));
        };
        let chose_ending = &mut this.exchange.as_mut().expect(POLLED_AGAIN).handler_chose_ending;
        let response = ready!(nested::detect_chosen_ending(chose_ending, || handler.poll(cx)))?;
        // The handler's future may still own the request, and so a clone of its permit.
        this.handler.set(None);
        let (lender, permit) = this.permit.take().expect(POLLED_AGAIN);
        drop(lender);
        Poll::Ready(Ok(this.exchange.take().expect(POLLED_AGAIN).respond(response, permit)))
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
