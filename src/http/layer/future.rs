//! Waits for a lifecycle's start, and then for the handler, but not beyond the deadline of a shutdown.

use std::fmt;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use http::{Request, Response};
use http_body::Body;
use pin_project::pin_project;

use super::admission::{self, Decision};
use super::body::ShutdownBody;
use super::record::Record;
use super::response::{Answer, Closed, Exchange};
use super::settings::ShutdownLayer;
use crate::manager::ShutdownManager;
use crate::registry::Reason;
use crate::scope::{BoxError, ShutdownInProgress, Status, Ticket};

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
    awaited: Awaited<B>,
    exchange: Option<Exchange>,
}

enum Awaited<B> {
    /// It resolves to whether the start has succeeded.
    Start(Boxed<bool>),
    /// The time limit is made once the request has been closed.
    Handler(Option<Boxed<()>>),
    FirstFrame(Box<Closed<B>>),
}

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send + Sync>>;

impl<F, B> ResponseFuture<F, B> {
    /// Admits the request, and gives it to `handler` unless it is refused. If that runs the user's code
    /// before its future is polled, it must [enter](Record::enter) the record for that.
    #[inline]
    pub(crate) fn start<In>(
        layer: &ShutdownLayer,
        mut request: Request<In>,
        connection: Option<admission::Connection>,
        handler: impl FnOnce(Request<In>, &Record) -> F,
    ) -> Self {
        let (exchange, decision) = admission::admit(layer, &mut request, connection);
        let record = &exchange.record;
        let awaited = match decision {
            Decision::RunAfterTheStart => Awaited::Start(until_started(record)),
            Decision::Run | Decision::Refuse => Awaited::Handler(None),
        };
        let handler = match decision {
            Decision::Refuse => None,
            _ => Some(handler(request, record)),
        };
        Self { handler, awaited, exchange: Some(exchange) }
    }
}

fn until_started(record: &Record) -> Boxed<bool> {
    let scope = record.scope();
    Box::pin(async move {
        scope.until(|status| status.has_started || status.plan.is_some()).await.has_started
    })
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
        let record = &exchange.record;
        let refuse = |error| {
            let (mut head, ()) = Response::default().into_parts();
            let content = exchange.refuse(&mut head, &error);
            (head, content)
        };
        let (head, content) = loop {
            match (&mut *this.awaited, this.handler.as_mut().as_pin_mut()) {
                (Awaited::Start(has_started), _) => {
                    if !ready!(has_started.as_mut().poll(cx)) {
                        this.handler.set(None);
                        record.refuse(Ticket::refused(&record.scope(), exchange.layer.0.site));
                    }
                    *this.awaited = Awaited::Handler(None);
                }
                (Awaited::Handler(_), None) => {
                    break refuse(record.scope().error(Reason::Refused));
                }
                (Awaited::Handler(time_limit), Some(handler)) => {
                    let Poll::Ready(answer) = record.enter(|| handler.poll(cx)) else {
                        let error = ready!(poll_time_limit(exchange, time_limit, cx));
                        this.handler.set(None);
                        break refuse(error);
                    };
                    // The handler may still own the request, and so a clone of its permit.
                    this.handler.set(None);
                    let (mut head, source) = match answer {
                        Ok(response) => response.into_parts(),
                        Err(error) => {
                            *this.exchange = None;
                            return Poll::Ready(Err(error));
                        }
                    };
                    match exchange.answer(&mut head, source) {
                        Answer::Ready(content) => break (head, content),
                        Answer::Closed(stream, error) => {
                            let closed = Closed::new(head, stream, error);
                            *this.awaited = Awaited::FirstFrame(Box::new(closed));
                        }
                    }
                }
                (Awaited::FirstFrame(closed), _) => {
                    let peeked = ready!(closed.stream.poll_peek(record, cx));
                    let awaited = mem::replace(this.awaited, Awaited::Handler(None));
                    if let Awaited::FirstFrame(closed) = awaited {
                        break exchange.after_peek(*closed, peeked);
                    }
                }
            }
        };
        Poll::Ready(Ok(this.exchange.take().expect(POLLED_AGAIN).finish(head, content)))
    }
}

/// Gives the error with which to refuse a request that has no answer yet, once it may wait no longer.
fn poll_time_limit(
    exchange: &Exchange,
    limit: &mut Option<Boxed<()>>,
    cx: &mut Context<'_>,
) -> Poll<ShutdownInProgress> {
    let (record, scope) = (&exchange.record, exchange.layer.scope());
    // Our answer may lack the router's CORS headers, and an EventSource on another origin gives up at
    // such an answer. It comes back if its connection is cut. An inner layer may be in another task, and
    // must not take the place of the outermost one's waker unless it can refuse the request itself.
    if record.client().is_cross_origin || !(exchange.is_outermost || record.is_endless()) {
        return Poll::Pending;
    }
    record.register_sender(cx);
    if !record.was_notified() {
        return Poll::Pending;
    }
    match record.error() {
        Some(error) if record.is_endless() => return Poll::Ready(error),
        // With the layer alone nothing is ever cut, and the framework waits for the handler.
        Some(_) if scope.cuts_at_the_end() => {}
        _ => return Poll::Pending,
    }
    let limit = limit.get_or_insert_with(|| {
        let (server, own) = (exchange.layer.0.manager.clone(), ShutdownManager::of(record.scope()));
        Box::pin(until_the_deadline(server, own))
    });
    ready!(limit.as_mut().poll(cx));
    record.note_abandoned();
    Poll::Ready(scope.error(Reason::Closed))
}

/// The request's own scope may have an earlier deadline than its server. That holds only while the server
/// stops, since nothing is cut before.
async fn until_the_deadline(server: ShutdownManager, own: ShutdownManager) {
    let deadline_of = async |manager: &ShutdownManager| {
        let margin = || manager.as_scope().within_flush(TIME_TO_REFUSE);
        manager.until_the_time(|status| Some(status.deadline()? - margin())).await;
    };
    server.as_scope().until(Status::is_shutting_down).await;
    select(pin!(deadline_of(&server)), pin!(deadline_of(&own))).await;
}

impl<F, B> fmt::Debug for ResponseFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
