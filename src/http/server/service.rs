//! Goes around a server's layer, and ties each request and response to its connection.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http::{Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::activity::Activity;
use super::body::ResponseBody;
use crate::http::format::{self, RequestInfo};
use crate::http::{ResponseFuture, ShutdownLayer};
use crate::{BoxError, ShutdownInProgress};

/// Passes a request through the layer to `handler`.
#[inline]
pub(crate) fn call<In: Body, F>(
    layer: &ShutdownLayer,
    activity: &Arc<Activity>,
    request: Request<In>,
    handler: impl FnOnce(Request<RequestBody<In>>) -> F,
) -> ServerFuture<F> {
    let info = RequestInfo::of(&request);
    let may_stream = info.call.is_some() && !request.body().is_end_stream();
    let end = may_stream.then(Arc::<RequestEnd>::default);
    let served =
        Served { activity: activity.clone(), version: request.version(), end: end.clone() };
    let handler = |request: Request<In>| handler(request.map(|body| RequestBody { body, end }));
    ServerFuture { response: layer.admit(request, info, handler), served: Some(served) }
}

/// [`call`] as a tower service.
#[cfg(feature = "tonic")]
#[derive(Clone)]
pub(crate) struct ServerService<S> {
    pub(crate) inner: S,
    pub(crate) layer: ShutdownLayer,
    pub(crate) activity: Arc<Activity>,
}

#[cfg(feature = "tonic")]
impl<S, In, Out> tower_service::Service<Request<In>> for ServerService<S>
where
    S: tower_service::Service<Request<RequestBody<In>>, Response = Response<Out>>,
    In: Body,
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
        call(&self.layer, &self.activity, request, |request| self.inner.call(request))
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
    response: ResponseFuture<F>,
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
        let response = ready!(this.response.poll(cx))?;
        let served = this.served.take().expect("a future is not polled after it is ready");
        served.activity.note_response(response.body().is_refusal());
        let (head, body) = response.into_parts();
        let body = ResponseBody::new(&head, body, served);
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}

/// Tells a call's request body that the call has been closed.
#[derive(Default)]
pub(super) struct RequestEnd {
    error: OnceLock<ShutdownInProgress>,
    reader: AtomicWaker,
}

impl RequestEnd {
    pub(super) fn end(&self, error: &ShutdownInProgress) {
        self.error.get_or_init(|| error.clone());
        self.reader.wake();
    }
}

/// A request's body. A call's fails once the call is closed, so that a task that reads it neither
/// carries on nor takes the cut for the client's own end.
#[pin_project]
pub(crate) struct RequestBody<B> {
    #[pin]
    pub(crate) body: B,
    end: Option<Arc<RequestEnd>>,
}

impl<B: Body<Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        let this = self.project();
        let Some(end) = this.end else { return this.body.poll_frame(cx).map_err(Into::into) };
        let polled = this.body.poll_frame(cx);
        if polled.is_pending() {
            end.reader.register(cx.waker());
        }
        // Read last, because the reset that follows a close looks like a clean end.
        match end.error.get() {
            Some(error) => Poll::Ready(Some(Err(format::grpc::request_error(error.clone())))),
            None => polled.map_err(Into::into),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
