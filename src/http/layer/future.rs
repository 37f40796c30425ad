//! Waits for the handler, but not beyond the end of the shutdown.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use pin_project::pin_project;

use super::admission;
use super::body::ShutdownBody;
use super::record::{Deadline, Record, Transport};
use super::response::{Answer, Exchange};
use super::settings::ShutdownLayer;
use super::tail::Tail;
use crate::registry::{Listener, Reason};
use crate::scope::{BoxError, ShutdownInProgress};
use crate::stream::current;

/// A request that has no answer yet is refused this long before its connection would be cut.
const TIME_TO_REFUSE: Duration = Duration::from_millis(100);

/// A reply comes in a few frames. This only bounds a body of endless empty ones.
const MOST_FRAMES_IN_A_REPLY: usize = 4096;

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
    reply: Option<Box<PossibleReply<B>>>,
    /// It is made once the request has been closed.
    time_limit: Option<Box<TimeLimit>>,
    exchange: Option<Exchange>,
}

/// See [`Answer::ReplyOrRefusal`].
struct PossibleReply<B> {
    head: Parts,
    body: Pin<Box<ShutdownBody<B>>>,
    frames: Vec<Frame<Bytes>>,
    error: ShutdownInProgress,
}

struct TimeLimit {
    changed: Listener,
    deadline: Option<Deadline>,
}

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
        Self { handler, reply: None, time_limit: None, exchange: Some(exchange) }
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
        let refuse =
            |reason| exchange.refuse(&exchange.layer.scope().error(reason), &HeaderMap::new());
        let answered = loop {
            let answer = match (this.handler.as_mut().as_pin_mut(), &mut *this.reply) {
                (Some(handler), _) => {
                    let polled = current::enter(&exchange.record.work, || handler.poll(cx));
                    if polled.is_pending() && !is_out_of_time(exchange, this.time_limit, cx) {
                        return Poll::Pending;
                    }
                    // The handler may still own the request, and so a clone of its permit.
                    this.handler.set(None);
                    match polled {
                        Poll::Ready(Ok(response)) => exchange.answer(response),
                        Poll::Ready(Err(error)) => break Err(error),
                        Poll::Pending => refuse(Reason::Closed),
                    }
                }
                (None, Some(reply)) => {
                    let is_reply = ready!(reply.poll(&exchange.record, cx));
                    this.reply.take().expect(POLLED_AGAIN).answer(exchange, is_reply)
                }
                (None, None) => refuse(Reason::Refused),
            };
            match answer {
                Answer::Ready(head, body) => break Ok(exchange.send(head, body)),
                Answer::ReplyOrRefusal(head, body, error) => {
                    let reply =
                        PossibleReply { head, body: Box::pin(body), frames: Vec::new(), error };
                    *this.reply = Some(Box::new(reply));
                }
            }
        };
        (*this.time_limit, *this.exchange) = (None, None);
        Poll::Ready(answered)
    }
}

/// Whether the server is about to cut a request that has no answer yet. If not, the task is woken
/// when it is.
fn is_out_of_time(
    exchange: &Exchange,
    limit: &mut Option<Box<TimeLimit>>,
    cx: &mut Context<'_>,
) -> bool {
    let (record, scope) = (&exchange.record, exchange.layer.scope());
    // Our answer would lack the router's CORS headers, and an EventSource on another origin gives up
    // at such an answer. It comes back if its connection is cut.
    if !exchange.is_outermost || record.client.is_cross_origin {
        return false;
    }
    record.register_sender(cx);
    // With the layer alone nothing is ever cut, and the framework waits for the handler.
    if !record.has_news() || !scope.cuts_at_the_end() {
        return false;
    }
    let limit = limit
        .get_or_insert_with(|| Box::new(TimeLimit { changed: scope.changed(), deadline: None }));
    while limit.changed.poll_fired(cx).is_ready() {
        limit.changed.rearm();
    }
    let due = scope.status().cut_at().map(|cut_at| cut_at - scope.within_flush(TIME_TO_REFUSE));
    if limit.deadline.as_ref().map(|deadline| deadline.at) != due {
        limit.deadline = due.map(|due| record.deadline_at(due));
    }
    limit.deadline.as_ref().is_some_and(Deadline::has_passed)
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> PossibleReply<B> {
    /// Reads the body until it is known whether it is a single reply.
    fn poll(&mut self, record: &Record, cx: &mut Context<'_>) -> Poll<bool> {
        loop {
            let polled = self.body.as_mut().poll_frame(cx);
            if record.ended_with().is_some() || self.frames.len() == MOST_FRAMES_IN_A_REPLY {
                return Poll::Ready(false);
            }
            match ready!(polled) {
                Some(Ok(frame)) => self.frames.push(frame),
                end => return Poll::Ready(end.is_none()),
            }
        }
    }

    fn answer(self, exchange: &Exchange, is_reply: bool) -> Answer<B> {
        drop(self.body);
        if is_reply {
            Answer::Ready(
                self.head,
                ShutdownBody::of_tail(&exchange.record, Tail::of(self.frames), true),
            )
        } else {
            exchange.refuse(&self.error, &self.head.headers)
        }
    }
}

impl<F, B> fmt::Debug for ResponseFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
