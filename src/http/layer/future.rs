//! Waits for the handler, but not beyond the end of the shutdown.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use pin_project::pin_project;

use super::admission;
use super::body::ShutdownBody;
use super::read_ahead::ReadAhead;
use super::record::{Record, Transport};
use super::response::{Answer, Exchange};
use super::settings::ShutdownLayer;
use crate::manager::ShutdownManager;
use crate::registry::{Describe, Reason};
use crate::scope::{BoxError, ShutdownInProgress};
use crate::stream::current;

/// A request that has no answer yet is refused this long before its connection would be cut.
const TIME_TO_REFUSE: Duration = Duration::from_millis(100);

const POLLED_AGAIN: &str = "a future is not polled after it is ready";

/// The future of a [`ShutdownService`](super::ShutdownService). Dropping it drops the handler's
/// future and releases the request.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F, B> {
    // The fields are in this order so that the handler is gone before the request stops counting.
    /// It is absent if the request was refused, and once it has answered.
    #[pin]
    handler: Option<F>,
    ahead: Option<Box<ReadAhead<B>>>,
    /// It is made once the request has been closed.
    time_limit: Option<TimeLimit>,
    exchange: Option<Exchange>,
}

type TimeLimit = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

impl<F, B> ResponseFuture<F, B> {
    /// Admits the request, and gives it to `handler` unless it is refused.
    pub(crate) fn start<In>(
        layer: &ShutdownLayer,
        mut request: Request<In>,
        transport: Option<Weak<dyn Transport>>,
        handler: impl FnOnce(Request<In>, &Arc<Record>) -> F,
    ) -> Self {
        let (exchange, runs_handler) = admission::admit(layer, &mut request, transport);
        let record = &exchange.record;
        let handler =
            runs_handler.then(|| current::enter(&record.work, || handler(request, record)));
        Self { handler, ahead: None, time_limit: None, exchange: Some(exchange) }
    }
}

impl<F, B, E> Future for ResponseFuture<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    type Output = Result<Response<ShutdownBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let exchange = this.exchange.as_ref().expect(POLLED_AGAIN);
        let (record, no_headers) = (&exchange.record, HeaderMap::new());
        let mut answered = loop {
            if let Some(ahead) = this.ahead {
                ready!(ahead.poll(exchange, cx));
                break Ok(this.ahead.take().expect(POLLED_AGAIN).finish(exchange));
            }
            let Some(handler) = this.handler.as_mut().as_pin_mut() else {
                break Ok(exchange.refuse(&record.work.scope().error(Reason::Refused), &no_headers));
            };
            let answer = match current::enter(&record.work, || handler.poll(cx)) {
                Poll::Ready(answer) => Ok(answer),
                Poll::Pending => Err(ready!(poll_time_limit(exchange, this.time_limit, cx))),
            };
            // The handler may still own the request, and so a clone of its permit.
            this.handler.set(None);
            match answer.map(|answer| answer.map(|response| exchange.answer(response))) {
                Ok(Ok(Answer::Ready(response))) => break Ok(response),
                Ok(Ok(Answer::Closed(response, error))) => {
                    *this.ahead = Some(ReadAhead::new(response, error))
                }
                Ok(Err(handlers_error)) => break Err(handlers_error),
                Err(out_of_time) => break Ok(exchange.refuse(&out_of_time, &no_headers)),
            }
        };
        if let (Ok(response), true) = (&mut answered, exchange.is_outermost) {
            exchange.send(response);
        }
        (*this.time_limit, *this.exchange) = (None, None);
        Poll::Ready(answered)
    }
}

/// Gives the error with which to refuse a request that has no answer yet, once it may wait no longer.
fn poll_time_limit(
    exchange: &Exchange,
    limit: &mut Option<TimeLimit>,
    cx: &mut Context<'_>,
) -> Poll<ShutdownInProgress> {
    let (record, scope) = (&exchange.record, exchange.layer.scope());
    // Our answer may lack the router's CORS headers, and an EventSource on another origin gives up at
    // such an answer. It comes back if its connection is cut. An inner layer may be in another task, and
    // must not take the place of the outermost one's waker unless it can refuse the request itself.
    if record.client.is_cross_origin || !(exchange.is_outermost || record.work.is_endless()) {
        return Poll::Pending;
    }
    record.register_sender(cx);
    match record.was_notified().then(|| record.work.error()).flatten() {
        Some(error) if record.work.is_endless() => return Poll::Ready(error),
        // With the layer alone nothing is ever cut, and the framework waits for the handler.
        Some(_) if scope.cuts_at_the_end() => {}
        _ => return Poll::Pending,
    }
    let wait = async |manager: ShutdownManager| {
        let margin = || manager.as_scope().within_flush(TIME_TO_REFUSE);
        manager.until_the_time(|status| Some(status.deadline()? - margin())).await;
    };
    ready!(
        limit
            .get_or_insert_with(|| Box::pin(wait(exchange.layer.0.manager.clone())))
            .as_mut()
            .poll(cx)
    );
    if let Some(request) = record.describe() {
        record.work.scope().note_abandoned(&request);
    }
    Poll::Ready(scope.error(Reason::Closed))
}

impl<F, B> fmt::Debug for ResponseFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
