//! Decides whether a request reaches its handler.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, Version};
use http_body::Body;
use tower_service::Service;

use super::future::{Call, Welcome};
use super::headers::{self, Content};
use super::{ResponseFuture, ShutdownBody, ShutdownLayer, Verdict, grpc};
use crate::schedule::plan::Stage;
use crate::scope::{Entrance, Kind};
use crate::stream::Permit;

/// Health and readiness, under any prefix.
pub(crate) const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// A service behind a [`ShutdownLayer`].
#[derive(Clone, Debug)]
pub struct ShutdownService<S> {
    pub(super) inner: S,
    pub(super) layer: ShutdownLayer,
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

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let (scope, site) = (self.layer.manager.as_scope(), self.layer.site);
        let mut ticket = scope.try_admit(Entrance::Front, Kind::Permit, site);
        let mut welcome = Welcome::Anything;
        if ticket.is_none() {
            let (head, body) = request.into_parts();
            welcome = self.layer.welcome(&head);
            request = Request::from_parts(head, body);
            if !matches!(welcome, Welcome::Nothing(_)) {
                ticket = scope.try_admit(Entrance::Late, Kind::Permit, site);
            }
        }

        let mut call = Call {
            layer: self.layer.clone(),
            permit: ticket.map(Permit::new),
            welcome,
            is_outermost: true,
            is_watch: request.uri().path() == grpc::HEALTH_WATCH,
            is_http1: request.version() <= Version::HTTP_11,
        };
        let handler = call.permit.clone().map(|permit| {
            call.is_outermost = request.extensions_mut().insert(permit).is_none();
            self.inner.call(request)
        });
        ResponseFuture::new(handler, call)
    }
}

impl ShutdownLayer {
    #[cold]
    fn welcome(&self, request: &Parts) -> Welcome {
        let verdict = self.predicate.as_ref().map_or(Verdict::Usual, |decide| decide(request));
        let (content, path) = (headers::content(&request.headers), request.uri.path());
        let is_grpc = content == Content::Grpc;
        let wants_events = headers::accepts_event_stream(&request.headers);
        let is_event_source = wants_events && request.method == Method::GET;
        let is_probe = if is_grpc {
            path.starts_with(grpc::HEALTH)
        } else {
            PROBES.iter().any(|probe| path.ends_with(probe))
        };
        let is_too_early = || !is_probe && self.manager.stage() == Stage::Starting;
        match if verdict == Verdict::Usual && is_too_early() { Verdict::Refuse } else { verdict } {
            Verdict::Serve => Welcome::Anything,
            // An EventSource gives up for good at a 503, and needs its handler's CORS headers.
            Verdict::Refuse if is_event_source => Welcome::HeadersOnly,
            Verdict::Refuse => Welcome::Nothing(content),
            Verdict::Usual if is_grpc && is_probe => Welcome::Anything,
            // Only a GET is safe to run for nothing but its headers.
            Verdict::Usual if is_grpc || (wants_events && !is_event_source) => {
                Welcome::Nothing(content)
            }
            Verdict::Usual => Welcome::NoEvents,
        }
    }
}
