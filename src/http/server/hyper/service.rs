//! Passes a request through the layer, and tells its connection of it and of its response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ::hyper::body::Incoming;
use bytes::Bytes;
use http::{Request, Response, Version};
use http_body::Body;
use pin_project::pin_project;

use super::activity::Activity;
use super::state::Framing;
use crate::http::format;
use crate::http::layer::{self, Record, ResponseFuture, ShutdownBody, ShutdownLayer};
use crate::scope::BoxError;

pub(super) struct Service<H> {
    pub(super) activity: Arc<Activity>,
    pub(super) can_reset: bool,
    pub(super) layer: ShutdownLayer,
    pub(super) handler: H,
}

impl<H, F, B, E> ::hyper::service::Service<Request<Incoming>> for Service<H>
where
    H: Fn(Request<Incoming>, &Record) -> F,
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ShutdownBody<B>>;
    type Error = E;
    type Future = Responding<F, B>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let Self { activity, can_reset, layer, handler } = self;
        let (version, has_body) = (request.version(), !request.body().is_end_stream());
        let is_port_closed = activity.port.closed_at().is_some();
        activity.with_state(|state| state.begin_request(has_body, is_port_closed));

        let transport = Arc::downgrade(activity) as _;
        let connection = layer::Connection { transport, can_reset: *can_reset };
        Responding {
            response: ResponseFuture::start(layer, request, Some(connection), handler),
            http1: (version <= Version::HTTP_11).then(|| (activity.clone(), version)),
        }
    }
}

#[pin_project]
pub(super) struct Responding<F, B> {
    #[pin]
    response: ResponseFuture<F, B>,
    http1: Option<(Arc<Activity>, Version)>,
}

impl<F, B, E> Future for Responding<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<ShutdownBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut polled = this.response.poll(cx);
        if let Poll::Ready(Ok(response)) = &mut polled {
            match this.http1 {
                Some((activity, version)) => note_response(activity, *version, response),
                None => response.body_mut().make_revocable(),
            }
        }
        polled
    }
}

fn note_response<B>(activity: &Activity, version: Version, response: &Response<ShutdownBody<B>>) {
    let Some(record) = response.body().record() else { return };
    let (status, headers) = (response.status(), response.headers());
    if format::is_upgrade(status, record.client()) {
        activity.upgrade(format::websocket::is_upgrade(status, headers).then(|| record.clone()));
    } else if !response.body().has_length() {
        let framing = if version == Version::HTTP_10 { Framing::Close } else { Framing::Chunks };
        activity.with_state(|state| state.begin_response(framing));
    }
}
