//! The layer's tower service.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::exchange::Exchange;
use super::{ResponseFuture, ShutdownBody, ShutdownLayer};

/// A service behind a [`ShutdownLayer`].
#[derive(Clone, Debug)]
pub struct ShutdownService<S> {
    pub(super) inner: S,
    pub(super) layer: ShutdownLayer,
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
    Out: Body<Data = Bytes>,
{
    type Response = Response<ShutdownBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let mut exchange = Exchange::new(&self.layer, &mut request);
        let handler = exchange.call_handler(|| self.inner.call(request));
        ResponseFuture::new(handler, exchange, self.layer.clone())
    }
}
