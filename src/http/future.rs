//! Decides what kind of response a handler gave.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;
use pin_project::pin_project;

use super::details;
use super::headers::{self, Content};
use super::streaming::{self, Hold, Streaming, Wire};
use super::{ShutdownBody, ShutdownLayer, grpc};
use crate::manager::Stages;
use crate::scope::{ShutdownInProgress, Ticket};
use crate::stream::Permit;

/// The future of a [`ShutdownService`](super::ShutdownService). Dropping it drops the handler's
/// future and releases the request.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<F> {
    #[pin]
    handler: Option<F>,
    call: Option<Call>,
}

pub(super) struct Call {
    pub(super) layer: ShutdownLayer,
    /// `None` for a request that does not reach its handler.
    pub(super) permit: Option<Permit>,
    pub(super) welcome: Welcome,
    pub(super) is_outermost: bool,
    pub(super) is_watch: bool,
    pub(super) is_http1: bool,
}

/// How much of its handler's response a request may have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Welcome {
    Anything,
    NoEvents,
    /// The headers of an event stream, or else a refusal.
    HeadersOnly,
    /// A refusal that suits the request's content.
    Nothing(Content),
}

/// Marks a response that an inner layer has tracked or refused.
#[derive(Clone, Copy)]
struct Handled;

impl<F> ResponseFuture<F> {
    pub(super) fn new(handler: Option<F>, call: Call) -> Self {
        Self { handler, call: Some(call) }
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = Result<Response<ShutdownBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let response = match this.handler.as_mut().as_pin_mut() {
            Some(handler) => Some(ready!(handler.poll(cx))?),
            None => None,
        };
        // The handler's future may still own the request, and so a clone of its permit.
        this.handler.set(None);
        let mut call = this.call.take().expect("a future is not polled after it is ready");

        let mut response = match response.zip(call.permit.take()) {
            Some((response, permit)) => call.track(response, permit),
            None => call.refusal(),
        };
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if call.is_http1 && !is_upgrade && !call.layer.manager.as_scope().is_open() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response))
    }
}

impl Call {
    fn track<B: Body>(&self, response: Response<B>, permit: Permit) -> Response<ShutdownBody<B>> {
        let ShutdownLayer { manager, site, announces, .. } = &self.layer;
        let content = streamed_content(&response);
        if content == Content::Other && self.welcome == Welcome::HeadersOnly {
            permit.retire();
            return self.refusal();
        }
        if response.extensions().get::<Handled>().is_some() {
            permit.retire();
            return response.map(|body| ShutdownBody::untracked(Some(body)));
        }
        match content {
            Content::Other => {
                response.map(|body| ShutdownBody::ordinary(body, permit, self.is_outermost))
            }
            Content::EventStream if self.welcome == Welcome::Anything => {
                let stages = announces.then(|| manager.stages());
                track_events(response, streaming::promote(permit, site), stages)
            }
            Content::EventStream => {
                permit.retire();
                track_events(response, Err(manager.as_scope().refuse()), None)
            }
            Content::Grpc => {
                let hold = if self.is_watch {
                    permit.retire();
                    Hold::Watch(manager.closed(), manager.clone())
                } else {
                    Hold::Request(permit, site)
                };
                let streaming = Streaming::new(Wire::Grpc(grpc::Scanner::default()), hold, None);
                let (head, body) = response.into_parts();
                handled(head, ShutdownBody::streaming(Some(body), streaming))
            }
        }
    }

    #[cold]
    fn refusal<B>(&self) -> Response<ShutdownBody<B>> {
        let error = self.layer.manager.as_scope().refuse();
        let (mut head, ()) = Response::new(()).into_parts();
        if self.welcome == Welcome::Nothing(Content::Grpc) {
            head.headers = grpc::trailers_only(&error);
        } else {
            head.status = StatusCode::SERVICE_UNAVAILABLE;
            head.headers = details::to_headers(&error);
            head.headers.insert(RETRY_AFTER, details::retry_millis(&error).div_ceil(1000).into());
        }
        handled(head, ShutdownBody::untracked(None))
    }
}

/// With `stages`, the client is told when draining begins.
pub(crate) fn track_events<B>(
    response: Response<B>,
    admission: Result<Ticket, ShutdownInProgress>,
    stages: Option<Stages>,
) -> Response<ShutdownBody<B>> {
    let (mut head, body) = response.into_parts();
    let events = Wire::Sse(Default::default());
    let body = match admission {
        Ok(ticket) => {
            let is_opaque = headers::is_compressed(&head.headers);
            let (wire, stages) = if is_opaque { (Wire::Opaque, None) } else { (events, stages) };
            ShutdownBody::streaming(Some(body), Streaming::new(wire, Hold::Stream(ticket), stages))
        }
        Err(error) => {
            head.headers.remove(CONTENT_ENCODING);
            let mut streaming = Streaming::new(events, Hold::Released, None);
            streaming.end_with(error);
            ShutdownBody::streaming(None, streaming)
        }
    };
    handled(head, body)
}

/// A response of known length ends by itself, and one that failed has no stream to end.
fn streamed_content<B: Body>(response: &Response<B>) -> Content {
    let (headers, body) = (response.headers(), response.body());
    if body.size_hint().exact().is_some() || response.status() != StatusCode::OK {
        return Content::Other;
    }
    match headers::content(headers) {
        _ if headers.contains_key(CONTENT_LENGTH) => Content::Other,
        Content::Grpc if headers.contains_key(grpc::STATUS) || headers::is_compressed(headers) => {
            Content::Other
        }
        content => content,
    }
}

fn handled<B>(mut head: Parts, body: B) -> Response<B> {
    head.extensions.insert(Handled);
    Response::from_parts(head, body)
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
