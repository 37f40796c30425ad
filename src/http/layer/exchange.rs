//! One request on its way through a layer: its permit, and what its response needs to know of it.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::request::Parts;
use http::uri::PathAndQuery;
use http::{Request, Version};

use super::ShutdownLayer;
use super::admission::Allowed;
use crate::http::format::RequestInfo;
use crate::scope::{Entrance, Kind};
use crate::stream::loan::{self, Lender};
use crate::stream::nested;

pub(super) const POLLED_AGAIN: &str = "a future is not polled after it is ready";

/// Declare it after the handler's future, so that the handler is gone before it stops counting.
pub(crate) struct Exchange {
    /// Absent if the handler is not to run, and once the response has taken it.
    pub(super) permit: Option<Lender>,
    pub(crate) request: RequestInfo,
    /// Kept only for a call, and for a request that may be refused.
    pub(super) path: Option<PathAndQuery>,
    pub(super) allowed: Allowed,
    pub(super) is_outermost: bool,
    pub(super) is_http1: bool,
    pub(super) handler_chose_ending: bool,
}

impl Exchange {
    /// Gives the request its permit, unless it is refused.
    #[inline]
    pub(crate) fn new<B>(layer: &ShutdownLayer, request: &mut Request<B>) -> Self {
        let (scope, site, info) = (layer.scope(), layer.0.site, RequestInfo::of(request));
        let mut ticket = scope.try_admit(Entrance::Front, Kind::Permit, site);
        let needs_path = ticket.is_none() || info.call.is_some();
        let mut allowed = Allowed::Everything;
        if ticket.is_none() {
            allowed = with_head(request, |head| layer.allowed(head, &info));
            ticket = (allowed != Allowed::Nothing).then(|| scope.admit_late(Kind::Permit, site));
        }

        let mut is_outermost = true;
        let permit = ticket.map(|ticket| {
            let (lender, lent, marker) = loan::lend(ticket, site);
            is_outermost = request.extensions_mut().insert(lent).is_none();
            request.extensions_mut().insert(marker);
            lender
        });
        Self {
            permit,
            request: info,
            path: needs_path.then(|| request.uri().path_and_query().cloned()).flatten(),
            allowed,
            is_outermost,
            is_http1: request.version() <= Version::HTTP_11,
            handler_chose_ending: false,
        }
    }

    /// Calls the handler, unless the request is refused.
    #[inline]
    pub(crate) fn call_handler<F>(&mut self, call: impl FnOnce() -> F) -> Option<F> {
        self.permit.as_ref()?;
        let _watching = nested::watch_for_ending(&mut self.handler_chose_ending);
        Some(call())
    }

    #[inline]
    pub(crate) fn poll_handler<F: Future>(
        &mut self,
        mut handler: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let watching = nested::watch_for_ending(&mut self.handler_chose_ending);
        let output = handler.as_mut().as_pin_mut().expect(POLLED_AGAIN).poll(cx);
        drop(watching);
        if output.is_ready() {
            // It may still own the request, and so a clone of its permit.
            handler.set(None);
        }
        output
    }

    /// If so, the handler is not called.
    #[inline]
    pub(crate) fn is_refused(&self) -> bool {
        self.allowed == Allowed::Nothing
    }
}

/// A request does not lend its head, and taking every request apart would cost more than this.
#[cold]
fn with_head<B, T>(request: &mut Request<B>, read: impl FnOnce(&Parts) -> T) -> T {
    let (mut head, ()) = Request::default().into_parts();
    (head.method, head.uri) = (request.method().clone(), request.uri().clone());
    head.version = request.version();
    head.headers = mem::take(request.headers_mut());
    head.extensions = mem::take(request.extensions_mut());
    let output = read(&head);
    (*request.headers_mut(), *request.extensions_mut()) = (head.headers, head.extensions);
    output
}
