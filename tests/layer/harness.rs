//! A handler whose body the test writes, and a client that reads what is there.

use std::convert::Infallible;
use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::mpsc;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use http_body_util::StreamBody;
use stream_shutdown::http::{ShutdownBody, ShutdownLayer};
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tower::{Layer, ServiceExt, service_fn};

use crate::events::{self, Event};

pub const SSE: &str = "text/event-stream";
pub const GRPC: &str = "application/grpc";
pub const BROWSER: (&str, &str) = ("user-agent", "Mozilla/5.0");
/// Browsers send this, and so does undici.
pub const KEEP_ALIVE: (&str, &str) = ("connection", "keep-alive");
pub const GRACE: Duration = Duration::from_secs(10);

/// Its retry hint is always 2.5 s.
pub fn manager(grace: Duration) -> ShutdownManager {
    let retry = Duration::from_millis(2500);
    ShutdownManager::builder().grace_period(grace).retry_after(retry..=retry).build()
}

pub fn immediate() -> ShutdownManager {
    manager(Duration::ZERO)
}

type Item = Result<Frame<Bytes>, BoxError>;
pub type Source = StreamBody<mpsc::UnboundedReceiver<Item>>;

pub struct Writer(mpsc::UnboundedSender<Item>);

impl Writer {
    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        let _ = self.0.unbounded_send(Ok(Frame::data(Bytes::copy_from_slice(bytes.as_ref()))));
    }

    pub fn send_status(&self, code: u16) {
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        let _ = self.0.unbounded_send(Ok(Frame::trailers(trailers)));
    }

    pub fn send_ok_status(&self) {
        self.send_status(0);
    }

    pub fn fail(&self, error: impl Into<BoxError>) {
        let _ = self.0.unbounded_send(Err(error.into()));
    }

    pub fn is_dropped(&self) -> bool {
        self.0.is_closed()
    }
}

pub fn source(content_type: &str) -> (Writer, Response<Source>) {
    let (writer, frames) = mpsc::unbounded();
    let response = Response::builder().header("content-type", content_type);
    (Writer(writer), response.body(StreamBody::new(frames)).unwrap())
}

pub fn request(method: &str, path: &str, headers: &[(&str, &str)]) -> Request<()> {
    let request = Request::builder().method(method).uri(path);
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(())
        .unwrap()
}

/// A GET as an EventSource sends it.
pub fn get() -> Request<()> {
    request("GET", "/", &[("accept", SSE), ("cache-control", "no-cache"), BROWSER, KEEP_ALIVE])
}

pub fn plain_get() -> Request<()> {
    request("GET", "/", &[])
}

pub fn call(path: &str) -> Request<()> {
    request("POST", path, &[("content-type", GRPC)])
}

/// Passes a request through the layer to a handler that gives this response.
pub fn through<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    layer: impl Into<ShutdownLayer>,
    request: Request<()>,
    response: Response<B>,
) -> Response<ShutdownBody<B>> {
    through_handler(layer, request, || response)
}

fn through_handler<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    layer: impl Into<ShutdownLayer>,
    request: Request<()>,
    handler: impl FnOnce() -> Response<B>,
) -> Response<ShutdownBody<B>> {
    let mut handler = Some(handler);
    let service = service_fn(|_| ready(Ok::<_, Infallible>(handler.take().unwrap()())));
    layer.into().layer(service).oneshot(request).now_or_never().unwrap().unwrap()
}

/// The same, through one layer inside another.
pub fn through_both<B: Body<Data = Bytes, Error: Into<BoxError>>>(
    [outer, inner]: [ShutdownLayer; 2],
    request: Request<()>,
    response: Response<B>,
) -> Response<ShutdownBody<ShutdownBody<B>>> {
    let mut response = Some(response);
    let handler = service_fn(|_| ready(Ok::<_, Infallible>(response.take().unwrap())));
    outer.layer(inner.layer(handler)).oneshot(request).now_or_never().unwrap().unwrap()
}

/// Like `through`, for a call whose head may have to wait for its body.
pub async fn answer<B: Body<Data = Bytes, Error: Into<BoxError>> + 'static>(
    layer: impl Into<ShutdownLayer>,
    request: Request<()>,
    response: Response<B>,
) -> Reader {
    let mut response = Some(response);
    let handler = service_fn(|_| ready(Ok::<_, Infallible>(response.take().unwrap())));
    Reader::new(layer.into().layer(handler).oneshot(request).await.unwrap())
}

pub fn open(layer: impl Into<ShutdownLayer>, content_type: &str) -> (Writer, Reader) {
    open_for(layer, get(), content_type)
}

pub fn open_for(
    layer: impl Into<ShutdownLayer>,
    request: Request<()>,
    content_type: &str,
) -> (Writer, Reader) {
    let (writer, response) = source(content_type);
    (writer, Reader::new(through(layer, request, response)))
}

/// Like `open_for`, with a handler that first runs `code`.
pub fn open_after<T>(
    layer: impl Into<ShutdownLayer>,
    request: Request<()>,
    content_type: &str,
    code: impl FnOnce() -> T,
) -> (Writer, Reader, T) {
    let (writer, response) = source(content_type);
    let mut output = None;
    let response = through_handler(layer, request, || {
        output = Some(code());
        response
    });
    (writer, Reader::new(response), output.unwrap())
}

/// A length-prefixed gRPC message.
pub fn message(payload: &[u8]) -> Vec<u8> {
    [&[0][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

#[derive(Default)]
struct Woken(AtomicBool, Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
        self.1.notify_waiters();
    }
}

pub struct Reader {
    pub head: http::response::Parts,
    pub body: Pin<Box<dyn Body<Data = Bytes, Error = BoxError>>>,
    pub data: Vec<u8>,
    pub trailers: Option<HeaderMap>,
    pub error: Option<BoxError>,
    pub ended: bool,
    woken: Arc<Woken>,
}

impl Reader {
    pub fn new(response: Response<impl Body<Data = Bytes, Error = BoxError> + 'static>) -> Self {
        let (head, body) = response.into_parts();
        let (data, trailers, error, ended, woken) = Default::default();
        Self { head, body: Box::pin(body), data, trailers, error, ended, woken }
    }

    /// Returns false if the body is pending or has ended.
    pub fn read_one(&mut self) -> bool {
        self.woken.0.store(false, Ordering::SeqCst);
        let waker = Waker::from(self.woken.clone());
        let claimed_the_end = self.body.is_end_stream();
        match self.body.as_mut().poll_frame(&mut Context::from_waker(&waker)) {
            Poll::Pending => {
                assert!(!claimed_the_end);
                return false;
            }
            Poll::Ready(None) => {
                self.ended = true;
                return false;
            }
            Poll::Ready(Some(Err(error))) => self.error = Some(error),
            Poll::Ready(Some(Ok(frame))) => {
                assert!(self.trailers.is_none() && self.error.is_none(), "a frame after the last");
                match frame.into_data() {
                    Ok(chunk) => self.data.extend(chunk),
                    Err(frame) => self.trailers = frame.into_trailers().ok(),
                }
            }
        }
        assert!(!claimed_the_end);
        true
    }

    /// As a server does, it polls again if the body has only yielded.
    pub fn read(&mut self) -> &mut Self {
        for _ in 0..100_000 {
            if !self.read_one() && (self.ended || !self.was_woken()) {
                return self;
            }
        }
        panic!("the body never pauses");
    }

    /// Reads as a server does, whenever it is woken, until the body is over or 600 ms have passed.
    /// That is enough for a call to be taken for a stream, and for the pause before a break.
    pub async fn settle(&mut self) -> &mut Self {
        let until = Instant::now() + Duration::from_millis(600);
        while !self.read().ended {
            let woken = self.woken.clone();
            if !self.was_woken() && timeout_at(until, woken.1.notified()).await.is_err() {
                break;
            }
        }
        self
    }

    pub fn was_woken(&self) -> bool {
        self.woken.0.load(Ordering::SeqCst)
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.data).unwrap()
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Event> {
        events::whole_events(&self.data)
    }

    #[track_caller]
    pub fn names(&self) -> Vec<String> {
        self.events().into_iter().map(|event| event.name).collect()
    }

    pub fn trailer(&self, name: &str) -> Option<&str> {
        Some(self.trailers.as_ref()?.get(name)?.to_str().unwrap())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.head.headers.get(name)?.to_str().unwrap())
    }
}

/// Finished, dropped, closed, refused and held.
pub fn counts(manager: &ShutdownManager) -> [u64; 5] {
    let counts = manager.report().counts();
    [counts.finished(), counts.dropped(), counts.closed(), counts.refused(), counts.held()]
}
