//! Gives a request its permit, and passes it to its handler unless it is refused.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, Version};
use http_body::Body;
use tower_service::Service;

use super::admission::Allowed;
use super::response::Exchange;
use super::{ResponseFuture, ShutdownBody, ShutdownLayer};
use crate::http::format::RequestInfo;
use crate::scope::{Entrance, Kind};
use crate::stream::{SharedTicket, loan, nested};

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
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let info = RequestInfo::of(&request);
        self.layer.admit(request, info, |request| self.inner.call(request))
    }
}

impl ShutdownLayer {
    #[inline]
    pub(crate) fn admit<In, F>(
        &self,
        mut request: Request<In>,
        info: RequestInfo,
        handler: impl FnOnce(Request<In>) -> F,
    ) -> ResponseFuture<F> {
        let (scope, site) = (self.scope(), self.0.site);
        let mut ticket = scope.try_admit(Entrance::Front, Kind::Permit, site);
        let needs_path = ticket.is_none() || info.call.is_some();
        let path = needs_path.then(|| request.uri().path_and_query().cloned()).flatten();
        let mut allowed = Allowed::Everything;
        if ticket.is_none() {
            let (head, body) = request.into_parts();
            allowed = self.allowed(&head, &info);
            request = Request::from_parts(head, body);
            ticket = (allowed != Allowed::Nothing).then(|| scope.admit_late(Kind::Permit, site));
        }

        let mut exchange = Exchange {
            layer: self.clone(),
            request: info,
            path,
            allowed,
            is_outermost: true,
            is_http1: request.version() <= Version::HTTP_11,
            handler_chose_ending: false,
        };
        let Some(permit) = ticket.map(SharedTicket::new) else {
            return ResponseFuture::refused(exchange);
        };
        let (lender, lent, marker) = loan::lend(permit.clone(), site);
        exchange.is_outermost = request.extensions_mut().insert(lent).is_none();
        request.extensions_mut().insert(marker);
        let chose_ending = &mut exchange.handler_chose_ending;
        let handler = nested::detect_chosen_ending(chose_ending, || handler(request));
        ResponseFuture::new(handler, permit, lender, exchange)
    }
}
