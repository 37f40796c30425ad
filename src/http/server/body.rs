//! A response's body as its server sends it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body::{Body, SizeHint};
use pin_project::{pin_project, pinned_drop};

use super::activity::Activity;
#[cfg(feature = "hyper")]
use super::hyper::Http1Response;
use super::read_ahead::HandlerBody;
use super::request_body::RequestEnd;
use super::service::Served;
use crate::http::ShutdownBody;
use crate::http::layer::{Exchange, InFlight, Polled, Transport};
use crate::sync::BriefMutex;
use crate::{BoxError, ShutdownInProgress, Stage};

#[pin_project(PinnedDrop)]
pub(crate) struct ResponseBody<B> {
    #[pin]
    source: Source<HandlerBody<B>>,
    activity: Arc<Activity>,
    /// The content type of an unfinished response that may be a stream nobody has declared.
    undeclared: Option<Box<HeaderValue>>,
    #[cfg(feature = "hyper")]
    http1: Option<Http1Response>,
}

#[pin_project(project = Projected)]
enum Source<B> {
    /// Known to be no stream. If the connection does not keep it in flight, its chunks do.
    Whole(#[pin] B, Option<InFlight>),
    Inline(#[pin] ShutdownBody<B>),
    /// A stream that shares its connection. If its client stalls, it is dropped where it lies, and
    /// its neighbours carry on.
    Revocable(Arc<StreamTransport<B>>),
}

struct StreamTransport<B> {
    activity: Arc<Activity>,
    request: Option<Arc<RequestEnd>>,
    /// Absent if the stream has the connection to itself.
    revocable: Option<BriefMutex<Cell<B>>>,
}

/// The body is taken out for each poll, so that no foreign code runs under the lock.
struct Cell<B> {
    body: Option<Pin<Box<ShutdownBody<B>>>>,
    is_revoked: bool,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> ResponseBody<B> {
    #[inline]
    #[cfg_attr(not(feature = "hyper"), expect(unused_mut, unused_variables))]
    pub(super) fn whole(body: HandlerBody<B>, exchange: &mut Exchange, served: Served) -> Self {
        let (Served { activity, version, .. }, mut in_flight) =
            (served, Some(exchange.in_flight()));
        activity.note_response(false);
        Self {
            #[cfg(feature = "hyper")]
            http1: activity.carrying(version).map(|_| Http1Response::new(in_flight.take())),
            source: Source::Whole(body, in_flight),
            activity,
            undeclared: None,
        }
    }

    #[cfg_attr(not(feature = "hyper"), expect(unused_mut, unused_variables))]
    pub(super) fn layered(
        response: Response<ShutdownBody<HandlerBody<B>>>,
        served: Served,
    ) -> Response<Self> {
        let (head, mut body) = response.into_parts();
        let Served { activity, version, end: request } = served;
        activity.note_response(body.is_refusal());
        let delivery = match body.in_flight() {
            Some(InFlight::Stream(holder)) => Some(holder.delivery.clone()),
            _ => None,
        };
        let may_be_stream = delivery.is_none() && !body.has_length();
        let undeclared = may_be_stream.then(|| head.headers.get(CONTENT_TYPE)).flatten();

        #[cfg(feature = "hyper")]
        let http1 = activity
            .carrying(version)
            .map(|connection| connection.respond(&head, &mut body, version));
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
                    Source::Revocable(attach(Some(BriefMutex::new(cell))))
                }
            }
        };
        let body = Self {
            source,
            activity,
            undeclared: undeclared.cloned().map(Box::new),
            #[cfg(feature = "hyper")]
            http1,
        };
        Response::from_parts(head, body)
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
        let Some(mut cell) = self.revocable.as_ref().map(BriefMutex::lock) else { return };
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
            Projected::Whole(body, in_flight) => {
                let mut polled = body.poll_frame(cx);
                if let (Some(in_flight), Poll::Ready(Some(Ok(frame)))) = (in_flight, &mut polled) {
                    frame.data_mut().into_iter().for_each(|chunk| in_flight.until_written(chunk));
                }
                polled
            }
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
        match &self.source {
            Source::Whole(body, _) => body.is_end_stream(),
            Source::Inline(body) => body.is_end_stream(),
            Source::Revocable(_) => false,
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Whole(body, _) => body.size_hint(),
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
