//! The layer's tower service.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::body::ShutdownBody;
use super::future::ResponseFuture;
use super::settings::ShutdownLayer;
use crate::scope::BoxError;

impl<S> Layer<S> for ShutdownLayer {
    type Service = ShutdownService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ShutdownService { inner, layer: self.clone() }
    }
}

/// A service behind a [`ShutdownLayer`].
#[derive(Clone, Debug)]
pub struct ShutdownService<S> {
    inner: S,
    layer: ShutdownLayer,
}

impl<S> ShutdownService<S> {
    /// The service that this wraps.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The service that this wraps.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The service that this wraps. Responses that are under way stay tracked.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, In, Out> Service<Request<In>> for ShutdownService<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body<Data = Bytes, Error: Into<BoxError>>,
{
    type Response = Response<ShutdownBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, Out>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        ResponseFuture::start(&self.layer, request, None, |request, record| {
            record.enter(|| self.inner.call(request))
        })
    }
}
