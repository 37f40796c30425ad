//! One connection's task, and when it stops waiting for another request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use ::hyper::body::Incoming;
use ::hyper::service::service_fn;
use bytes::Bytes;
use http::{Extensions, Request, Response, Version};
use http_body::Body;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep_until};
use tower::ServiceExt;
use tower_service::Service;

use super::Http1;
use super::close::{self, Closer};
use super::hang_up::{HangUpWatch, Upload};
use super::socket::{Returned, Socket};
use crate::BoxError;
use crate::http::server::activity::{Activity, Watcher};
use crate::http::server::request_body::RequestBody;
use crate::http::server::{Connection, service};
use crate::registry::contain;

/// How long a client has to send a request's head: from connecting, or else from its first byte.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// When the shutdown ends, a connection is closed only once it has been idle this long. A client
/// that is using it may have another request on the way, and would not send it again.
const ONE_MORE_REQUEST: Duration = Duration::from_millis(250);

/// Empty, but with room for seven entries, which its clones keep. A new map has room for three and
/// would grow for every request, since we add three entries and so does axum's router.
static PREALLOCATED: LazyLock<Extensions> = LazyLock::new(|| {
    let mut extensions = Extensions::new();
    extensions.insert(0u8);
    extensions.insert(0u16);
    extensions.insert(0u32);
    extensions.insert(0u64);
    extensions.clear();
    extensions
});

pub(super) fn run<Io, Peer, In, S, B>(
    builder: Arc<Builder<TokioExecutor>>,
    mut activity: Activity,
    (io, peer): (Box<Connection<Io>>, Option<Peer>),
    hang_up: Option<HangUpWatch>,
    app: S,
    to_body: impl Fn(RequestBody<Incoming>) -> In + Send + 'static,
) -> impl Future<Output = ()> + Send
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Peer: Clone + Send + Sync + 'static,
    In: Send + 'static,
    S: Service<Request<In>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    activity.http1 = Some(Http1::default());
    let activity = Arc::new(activity);
    let (socket, returned) = Socket::new(io, activity.clone(), hang_up);
    // Made now, so that a drain that begins before the task does is not missed.
    let mut watcher = Watcher::new(activity.clone());
    let service = service_fn(move |mut request: Request<Incoming>| {
        let mut upload = None;
        if request.version() <= Version::HTTP_11 {
            let has_body = !request.body().is_end_stream();
            activity.http1().begin_request(has_body);
            upload = has_body.then(|| Upload::new(&activity));
        }
        let to_body = |body| to_body(RequestBody { upload, ..body });
        if request.extensions().is_empty() {
            *request.extensions_mut() = PREALLOCATED.clone();
        }
        if let Some(peer) = &peer {
            request.extensions_mut().insert(peer.clone());
        }
        service::call(&activity, request, to_body, |request| app.clone().oneshot(request))
    });
    let mut idle = Idle::new();

    async move {
        let closer = {
            let mut hyper =
                pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
            let mut sent_goaway = false;
            poll_fn(|cx| {
                watcher.poll(cx);
                loop {
                    if let Poll::Ready(result) = hyper.as_mut().poll(cx) {
                        contain(|| {
                            _ = result
                                .inspect_err(|error| tracing::trace!(%error, "a connection failed"))
                        });
                        return Poll::Ready(Closer::Hyper);
                    }
                    if !watcher.activity.http1().is_http2.get() {
                        return idle.poll(&watcher, cx).map(|()| Closer::Us);
                    }
                    idle.timer = None;
                    if sent_goaway || !watcher.owes_goaway() {
                        return Poll::Pending;
                    }
                    sent_goaway = true;
                    hyper.as_mut().graceful_shutdown();
                }
            })
            .await
        };
        let activity = watcher.activity.clone();
        drop((watcher, idle));
        activity.http1().release();
        // Boxed, so that an open connection does not pay for their state.
        match returned.await {
            Ok(Returned::Dropped(io)) => Box::pin(close::close(io, &activity, closer)).await,
            Ok(Returned::WebSocket(socket)) => Box::pin(socket.run(&activity)).await,
            Err(_) => {}
        }
    }
}

/// Times the gaps between the requests of an HTTP/1 connection.
///
/// hyper's own graceful shutdown will not do. It closes an idle connection at once, and marks a
/// stream `Connection: close`.
struct Idle {
    state: State,
    /// Whether a request has begun since the shutdown ended. It is the last.
    is_last_request: bool,
    timer: Option<Pin<Box<Sleep>>>,
}

#[derive(Clone, Copy)]
enum State {
    /// Nothing has been read since it was accepted.
    New(Instant),
    InHead(Instant),
    Busy,
    Between(Instant),
}

impl Idle {
    fn new() -> Self {
        Self { state: State::New(Instant::now()), is_last_request: false, timer: None }
    }

    /// Ready when the connection should be closed. Call it after each poll of hyper.
    #[inline]
    fn poll(&mut self, watcher: &Watcher, cx: &mut Context<'_>) -> Poll<()> {
        let connection = watcher.activity.http1();
        if connection.is_cut.get() {
            return Poll::Ready(());
        }
        self.follow(connection, watcher.is_stopped());
        let deadline = match self.state {
            State::Between(_) if self.is_last_request => return Poll::Ready(()),
            State::New(since) | State::Between(since) if watcher.is_stopped() => {
                since + watcher.activity.scope().within_flush(ONE_MORE_REQUEST)
            }
            State::New(since) | State::InHead(since) => since + HEAD_TIMEOUT,
            State::Between(_) | State::Busy => {
                self.timer = None;
                return Poll::Pending;
            }
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx)
    }

    #[inline]
    fn follow(&mut self, connection: &Http1, is_stopped: bool) {
        if connection.began_request.get() {
            connection.began_request.set(false);
            self.is_last_request = is_stopped;
            self.state = State::Busy;
        }
        let has_read = connection.has_read.get();
        connection.has_read.set(false);
        self.state = match self.state {
            _ if connection.is_busy() => State::Busy,
            State::Busy => State::Between(Instant::now()),
            // hyper reads the rest of a body that the handler has ignored, which is no new request.
            State::Between(_) if has_read && connection.request_had_body.get() => {
                connection.request_had_body.set(false);
                State::Between(Instant::now())
            }
            State::Between(_) if has_read => State::InHead(Instant::now()),
            State::New(since) if has_read => State::InHead(since),
            state => state,
        };
    }
}
