//! A response's body as its server sends it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http_body::{Body, Frame, SizeHint};
use pin_project::{pin_project, pinned_drop};

use super::activity::Activity;
#[cfg(feature = "hyper")]
use super::hyper::Http1Response;
use super::service::{RequestEnd, Served};
use crate::http::ShutdownBody;
use crate::http::layer::{InFlight, Transport};
use crate::sync::Mutex;
use crate::{BoxError, ShutdownInProgress, Stage};

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

#[pin_project(PinnedDrop)]
pub(crate) struct ResponseBody<B> {
    #[pin]
    source: Source<B>,
    activity: Arc<Activity>,
    /// The content type of an unfinished response that may be a stream nobody has declared.
    undeclared: Option<Box<HeaderValue>>,
    #[cfg(feature = "hyper")]
    http1: Option<Http1Response>,
}

#[pin_project(project = Projected)]
enum Source<B> {
    Inline(#[pin] ShutdownBody<B>),
    /// A stream that shares its connection. If its client stalls, it is dropped where it lies, and
    /// its neighbours carry on.
    Revocable(Arc<StreamTransport<B>>),
}

struct StreamTransport<B> {
    activity: Arc<Activity>,
    request: Option<Arc<RequestEnd>>,
    /// Absent if the stream has the connection to itself.
    revocable: Option<Mutex<Cell<B>>>,
}

/// The body is taken out for each poll, so that no foreign code runs under the lock.
struct Cell<B> {
    body: Option<Pin<Box<ShutdownBody<B>>>>,
    is_revoked: bool,
}

impl<B: Body + Send + 'static> ResponseBody<B> {
    #[inline]
    #[cfg_attr(not(feature = "hyper"), expect(unused_mut, unused_variables))]
    pub(super) fn new(head: &Parts, mut body: ShutdownBody<B>, served: Served) -> Self {
        let Served { activity, version, end: request } = served;
        let delivery = match body.in_flight() {
            Some(InFlight::Stream(holder)) => Some(holder.delivery.clone()),
            _ => None,
        };
        let may_be_stream = delivery.is_none() && !body.has_length();
        let undeclared = may_be_stream.then(|| head.headers.get(CONTENT_TYPE)).flatten();

        #[cfg(feature = "hyper")]
        let http1 = (activity.http1.as_ref().filter(|_| version <= http::Version::HTTP_11))
            .map(|connection| connection.respond(head, &mut body, version));
        #[cfg(feature = "hyper")]
        let has_own_connection = http1.is_some();
        #[cfg(not(feature = "hyper"))]
        let has_own_connection = false;

        let source = match delivery {
            None => Source::Inline(body),
            Some(delivery) => {
                let attach = |revocable| {
                    let activity = activity.clone();
                    let transport = Arc::new(StreamTransport { activity, request, revocable });
                    delivery.attach(transport.clone());
                    transport
                };
                if has_own_connection {
                    attach(None);
                    Source::Inline(body)
                } else {
                    let cell = Cell { body: Some(Box::pin(body)), is_revoked: false };
                    Source::Revocable(attach(Some(Mutex::new(cell))))
                }
            }
        };
        Self {
            source,
            activity,
            undeclared: undeclared.cloned().map(Box::new),
            #[cfg(feature = "hyper")]
            http1,
        }
    }
}

impl<B: Send> Transport for StreamTransport<B> {
    fn end_request(&self, error: &ShutdownInProgress) {
        self.request.iter().for_each(|request| request.end(error));
    }

    fn cut(&self) {
        #[cfg(feature = "hyper")]
        if self.revocable.is_none() {
            self.activity.cut();
        }
        self.revoke();
    }

    fn is_stopping(&self) -> bool {
        let status = self.activity.scope().status();
        status.is_shutting_down() && status.stage >= Stage::Closing
    }
}

impl<B> StreamTransport<B> {
    fn revoke(&self) {
        let Some(mut cell) = self.revocable.as_ref().map(Mutex::lock) else { return };
        cell.is_revoked = true;
        let _dropped_after_the_lock = cell.body.take();
        drop(cell);
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> StreamTransport<B> {
    #[inline]
    fn poll_frame(&self, cx: &mut Context<'_>) -> Polled {
        let body = self.revocable.as_ref().and_then(|cell| Some((cell, cell.lock().body.take()?)));
        let Some((cell, mut body)) = body else {
            return Poll::Ready(Some(Err("the client did not read in time".into())));
        };
        let polled = body.as_mut().poll_frame(cx);
        let mut cell = cell.lock();
        if cell.is_revoked {
            drop(cell);
            cx.waker().wake_by_ref();
        } else {
            cell.body = Some(body);
        }
        polled
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.project();
        #[cfg(feature = "hyper")]
        if let Some(response) = this.http1.as_mut().filter(|response| response.is_failing()) {
            return response.poll_failure(this.activity);
        }
        let polled = match this.source.project() {
            Projected::Inline(body) => body.poll_frame(cx),
            Projected::Revocable(body) => body.poll_frame(cx),
        };
        match polled {
            Poll::Ready(None) => *this.undeclared = None,
            #[cfg(feature = "hyper")]
            Poll::Ready(Some(Err(error))) => {
                return match this.http1 {
                    Some(response) => response.fail(error, this.activity, cx),
                    None => Poll::Ready(Some(Err(error))),
                };
            }
            _ => {}
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        #[cfg(feature = "hyper")]
        if self.http1.as_ref().is_some_and(Http1Response::is_failing) {
            return false;
        }
        matches!(&self.source, Source::Inline(body) if body.is_end_stream())
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Inline(body) => body.size_hint(),
            Source::Revocable(_) => SizeHint::default(),
        }
    }
}

#[pinned_drop]
impl<B> PinnedDrop for ResponseBody<B> {
    #[inline]
    fn drop(self: Pin<&mut Self>) {
        let this = self.project();
        // The body holds its transport, which would otherwise hold the body.
        if let Projected::Revocable(transport) = this.source.project() {
            transport.revoke();
        }
        if let Some(content_type) = this.undeclared {
            this.activity.connections.note_unfinished(content_type);
        }
        #[cfg(feature = "hyper")]
        if let Some(response) = this.http1.take() {
            response.finish(this.activity);
        }
    }
}
