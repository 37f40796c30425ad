//! Goes around a server's layer, and ties each request and response to its connection.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response, Version};
use http_body::Body;
use pin_project::pin_project;

use super::activity::Activity;
use super::body::ResponseBody;
use super::read_ahead::HandlerBody;
use super::request_body::{RequestBody, RequestEnd};
use crate::BoxError;
use crate::http::layer::Exchange;

/// Passes a request through the connection's layer to `handler`.
#[inline]
pub(super) fn call<In, Body, F>(
    activity: &Arc<Activity>,
    mut request: Request<In>,
    to_body: impl FnOnce(RequestBody<In>) -> Body,
    handler: impl FnOnce(Request<Body>) -> F,
) -> ServerFuture<F> {
    let mut exchange = Exchange::new(&activity.layer, &mut request);
    let end = exchange.request.call.map(|_| Arc::<RequestEnd>::default());
    let served =
        Served { activity: activity.clone(), version: request.version(), end: end.clone() };
    let request = request.map(|body| to_body(RequestBody::new(body, end)));
    ServerFuture {
        handler: exchange.call_handler(|| handler(request)),
        exchange,
        served: Some(served),
    }
}

/// [`call`] as a tower service.
#[cfg(feature = "tonic")]
#[derive(Clone)]
pub(crate) struct ServerService<S> {
    pub(crate) inner: S,
    pub(crate) activity: Arc<Activity>,
}

#[cfg(feature = "tonic")]
impl<S, In, Out> tower_service::Service<Request<In>> for ServerService<S>
where
    S: tower_service::Service<Request<RequestBody<In>>, Response = Response<Out>>,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ServerFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        call(&self.activity, request, |body| body, |request| self.inner.call(request))
    }
}

/// What a response needs to know of its request and its connection.
pub(super) struct Served {
    pub(super) activity: Arc<Activity>,
    pub(super) version: Version,
    pub(super) end: Option<Arc<RequestEnd>>,
}

#[pin_project]
pub(crate) struct ServerFuture<F> {
    #[pin]
    handler: Option<F>,
    exchange: Exchange,
    served: Option<Served>,
}

impl<F, B, E> Future for ServerFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut served = || this.served.take().expect("a future is not polled after it is ready");
        let exchange = this.exchange;
        if exchange.is_refused() {
            return Poll::Ready(Ok(refusal(exchange, served())));
        }
        let response = ready!(exchange.poll_handler(this.handler, cx))?;
        let served = served();

        // Most responses are plainly no streams, and are spared the layer's body.
        let is_usual = exchange.is_usual(&served.activity.layer, &response);
        Poll::Ready(Ok(if is_usual && response.body().size_hint().exact().is_some() {
            response.map(|body| ResponseBody::whole(HandlerBody::Unread(body), exchange, served))
        } else {
            reply_or_stream(exchange, response, served, is_usual.then_some(cx))
        }))
    }
}

#[inline(never)]
fn reply_or_stream<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(
    exchange: &mut Exchange,
    response: Response<B>,
    served: Served,
    may_read_ahead: Option<&mut Context<'_>>,
) -> Response<ResponseBody<B>> {
    let (mut head, body) = response.into_parts();
    let (body, is_reply) = match exchange.request.call.zip(may_read_ahead) {
        Some((format, cx)) => HandlerBody::read_ahead(body, format, cx),
        None => (HandlerBody::Unread(body), false),
    };
    if is_reply {
        return Response::from_parts(head, ResponseBody::whole(body, exchange, served));
    }
    let body = exchange.respond(&served.activity.layer, &mut head, body);
    ResponseBody::layered(Response::from_parts(head, body), served)
}

#[cold]
fn refusal<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(
    exchange: &Exchange,
    served: Served,
) -> Response<ResponseBody<B>> {
    ResponseBody::layered(exchange.refusal(&served.activity.layer), served)
}
