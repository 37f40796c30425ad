//! Decides what kind of response a handler gave.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;
use pin_project::pin_project;

use super::headers::{self, Content};
use super::streaming::{self, Hold, Streaming, Wire};
use super::{ShutdownBody, ShutdownLayer, grpc};
use crate::error::ShutdownInProgress;
use crate::permit::Permit;
use crate::tree::Ticket;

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
        let call = this.call.take().expect("a future is not polled after it is ready");
        let Call { layer, permit, welcome, is_watch, is_http1 } = call;

        let mut response = match response.zip(permit) {
            Some((response, permit)) => layer.track(response, permit, welcome, is_watch),
            None => layer.refusal(welcome == Welcome::Nothing(Content::Grpc)),
        };
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_http1 && !is_upgrade && !layer.manager.registry().is_open() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response))
    }
}

impl ShutdownLayer {
    fn track<B: Body>(
        &self,
        response: Response<B>,
        permit: Permit,
        welcome: Welcome,
        is_watch: bool,
    ) -> Response<ShutdownBody<B>> {
        let content = streamed_content(&response);
        if content == Content::Other && welcome == Welcome::HeadersOnly {
            permit.retire();
            return self.refusal(false);
        }
        if response.extensions().get::<Handled>().is_some() {
            permit.retire();
            return response.map(|body| ShutdownBody::ordinary(Some(body), None));
        }
        match content {
            Content::Other => response.map(|body| ShutdownBody::ordinary(Some(body), Some(permit))),
            Content::EventStream if welcome == Welcome::Anything => {
                self.track_events(response, streaming::promote(permit, self.site))
            }
            Content::EventStream => {
                permit.retire();
                self.track_events(response, Err(self.manager.registry().refuse()))
            }
            Content::Grpc => {
                let hold = if is_watch {
                    permit.retire();
                    Hold::Watch(self.manager.closed(), self.manager.clone())
                } else {
                    Hold::Request(permit, self.site)
                };
                let streaming = Streaming::new(Wire::Grpc(grpc::Scanner::default()), hold, None);
                let (head, body) = response.into_parts();
                handled(head, ShutdownBody::streaming(Some(body), streaming))
            }
        }
    }

    pub(crate) fn track_events<B>(
        &self,
        response: Response<B>,
        admission: Result<Ticket, ShutdownInProgress>,
    ) -> Response<ShutdownBody<B>> {
        let (mut head, body) = response.into_parts();
        let events = Wire::Sse(Default::default());
        let body = match admission {
            Ok(ticket) => {
                let is_opaque = headers::is_compressed(&head.headers);
                let stages = (self.announces && !is_opaque).then(|| self.manager.stages());
                let wire = if is_opaque { Wire::Opaque } else { events };
                ShutdownBody::streaming(
                    Some(body),
                    Streaming::new(wire, Hold::Stream(ticket), stages),
                )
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

    #[cold]
    fn refusal<B>(&self, is_grpc: bool) -> Response<ShutdownBody<B>> {
        let error = self.manager.registry().refuse();
        let (mut head, ()) = Response::new(()).into_parts();
        if is_grpc {
            head.headers = grpc::trailers_only(&error);
        } else {
            head.status = StatusCode::SERVICE_UNAVAILABLE;
            head.headers = headers::describe(&error);
            head.headers.insert(RETRY_AFTER, headers::retry_millis(&error).div_ceil(1000).into());
        }
        handled(head, ShutdownBody::ordinary(None, None))
    }
}

/// A response of known length ends by itself, and one that failed has no stream to end.
fn streamed_content<B: Body>(response: &Response<B>) -> Content {
    let (headers, body) = (response.headers(), response.body());
    let content = headers::content(headers);
    let can_take_an_ending = || match content {
        Content::EventStream => body.size_hint().exact().is_none(),
        Content::Grpc => !headers.contains_key("grpc-status") && !headers::is_compressed(headers),
        Content::Other => false,
    };
    let is_open_ended = || !headers.contains_key(CONTENT_LENGTH) && !body.is_end_stream();
    let is_stream = response.status() == StatusCode::OK && can_take_an_ending() && is_open_ended();
    if is_stream { content } else { Content::Other }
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
