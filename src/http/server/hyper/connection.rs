//! One connection's task.

use std::any::Any;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ::hyper::body::Incoming;
use ::hyper::service::service_fn;
use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::activity::{Activity, State};
use super::socket::Socket;
use crate::http::format;
use crate::http::layer::{Record, ResponseFuture, ShutdownBody, ShutdownLayer};
use crate::http::server::accept::{ONE_MORE_REQUEST, Port};
use crate::http::server::io::Connection;
use crate::http::server::websocket;
use crate::registry::{Listener, catch_panic};
use crate::schedule::plan::Stage;
use crate::scope::BoxError;

/// How long a new connection has to send its first request.
const FIRST_REQUEST: Duration = Duration::from_secs(30);

/// A client that connected just before the port closed is about to send a request, even if it is slow.
/// It gets this long, provided that the request would still have half of the grace period.
const SLOW_CLIENT: Duration = Duration::from_secs(1);

/// How long an HTTP/2 connection that has sent no first request in time has to act on its GOAWAY.
const AFTER_GOAWAY: Duration = Duration::from_secs(1);

pub(super) fn run<Io, F, B, E>(
    builder: Arc<Builder<TokioExecutor>>,
    io: Connection<Io>,
    layer: ShutdownLayer,
    handler: impl Fn(Request<Incoming>, &Arc<Record>) -> F + Send + 'static,
    port: Arc<Port>,
) -> impl Future<Output = ()> + Send
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    let activity = Activity::new((io.get_ref() as &dyn Any).is::<TcpStream>(), io.scope().clone());
    let mut watch = Watch::new(activity.clone(), port);
    let socket = Socket::new(io, activity.clone(), &builder);
    let service = service_fn(move |request| call(&activity, &layer, request, &handler));

    async move {
        let mut hyper = pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
        poll_fn(|cx| {
            loop {
                if let Poll::Ready(result) = hyper.poll_unpin(cx) {
                    if let Err(error) = result {
                        catch_panic(|| tracing::trace!(%error, "a connection failed"));
                    }
                    return Poll::Ready(());
                }
                match ready!(watch.poll(cx)) {
                    Action::ShutDownGracefully => hyper.as_mut().graceful_shutdown(),
                    Action::Drop => return Poll::Ready(()),
                }
            }
        })
        .await;
    }
}

/// Passes a request through the layer, and tells the connection of it and of its response.
fn call<F, B, E, H>(
    activity: &Arc<Activity>,
    layer: &ShutdownLayer,
    request: Request<Incoming>,
    handler: &H,
) -> impl Future<Output = Result<Response<ShutdownBody<B>>, E>> + use<F, B, E, H>
where
    H: Fn(Request<Incoming>, &Arc<Record>) -> F,
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (version, is_connect) = (request.version(), request.method() == Method::CONNECT);
    let http1 = (version <= Version::HTTP_11).then(|| activity.clone());
    let mut state = activity.state.lock();
    state.has_had_request = true;
    if http1.is_some() {
        state.begin_request(!request.body().is_end_stream());
    }
    drop(state);

    let transport = Some(Arc::downgrade(activity) as _);
    ResponseFuture::start(layer, request, transport, handler).map_ok(move |mut response| {
        let Some(activity) = http1 else { return response.map(ShutdownBody::revocable) };
        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS || (is_connect && status.is_success()) {
            let is_websocket = format::websocket::is_upgrade(status, response.headers());
            let record = response.body().record().filter(|_| is_websocket);
            record.inspect(|record| websocket::begin(record));
            let mut state = activity.state.lock();
            (state.is_upgraded, state.websocket) = (true, record.cloned());
        } else if !format::has_length(&response) {
            // Without this header, Node's fetch would reuse the connection before it noticed our close.
            // Unlike `Connection: close`, it does not hide a broken body from that client.
            if activity.scope.stage() != Stage::Running {
                response.headers_mut().insert("keep-alive", HeaderValue::from_static("timeout=0"));
            }
            let mut state = activity.state.lock();
            (state.is_streamed, state.is_undelimited) = (true, version == Version::HTTP_10);
        }
        response
    })
}

enum Action {
    /// On HTTP/2 this sends GOAWAY. On HTTP/1 it closes the connection, and we ask for it only when that
    /// is idle. Otherwise hyper would mark even a stream `Connection: close`.
    ShutDownGracefully,
    Drop,
}

/// Decides when the connection should end.
struct Watch {
    activity: Arc<Activity>,
    port: Arc<Port>,
    way_in: Option<watch::Receiver<()>>,
    go_away: Listener,
    owes_goaway: bool,
    is_shutting_down: bool,
    first_request: Option<Pin<Box<Sleep>>>,
    idle: Option<Pin<Box<Sleep>>>,
}

impl Watch {
    fn new(activity: Arc<Activity>, port: Arc<Port>) -> Self {
        Self {
            activity,
            way_in: Some(port.ways_in.subscribe()),
            go_away: port.go_away.listen(),
            port,
            owes_goaway: false,
            is_shutting_down: false,
            first_request: Some(Box::pin(sleep(FIRST_REQUEST))),
            idle: None,
        }
    }

    /// Call it after each poll of hyper.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        self.activity.task.register(cx.waker());
        while self.go_away.poll_fired(cx).is_ready() {
            self.go_away.rearm();
            self.owes_goaway = true;
            let is_leaving = self.port.is_closed() || self.activity.scope.stage() == Stage::Stopped;
            self.activity.state.lock().is_leaving |= is_leaving;
        }
        let state = self.activity.state.lock();
        let State { is_cut, has_had_request, is_http2, is_leaving, is_streamed, .. } = *state;
        let (idle_since, is_answering, last_used) =
            (state.idle_since(), state.is_answering(), state.last_used);
        drop(state);

        // The request that it is answering is its last, and counts by itself.
        self.way_in.take_if(|_| is_leaving && is_answering);

        self.first_request.take_if(|_| has_had_request);
        let is_silent = self.first_request.as_mut().is_some_and(|it| it.poll_unpin(cx).is_ready());
        if is_cut || (is_silent && (!is_http2 || self.is_shutting_down)) {
            return Poll::Ready(Action::Drop);
        }
        if is_silent {
            // Without a GOAWAY, its client could not tell whether a request that it has just sent was run.
            (self.owes_goaway, self.first_request) = (true, Some(Box::pin(sleep(AFTER_GOAWAY))));
        }
        let is_draining = || self.activity.scope.stage() == Stage::Draining;
        let is_due = match idle_since {
            _ if self.is_shutting_down => false,
            _ if is_http2 && !self.owes_goaway && !is_leaving => false,
            // A client that has just connected has a request to send, and a GOAWAY would fail it.
            _ if is_http2 => {
                has_had_request || last_used.is_none_or(|at| self.may_close(at, at, cx))
            }
            None => false,
            Some(None) => true,
            Some(Some(made)) if is_leaving && !has_had_request && is_draining() => {
                let halfway = self.activity.streams_leave_at().unwrap_or(made);
                self.may_close(made, halfway.min(made + SLOW_CLIENT), cx)
            }
            Some(Some(last_used)) if is_leaving => self.may_close(last_used, last_used, cx),
            Some(Some(last_used)) => {
                let leave_at = is_streamed.then(|| self.activity.streams_leave_at()).flatten();
                leave_at.is_some_and(|leave_at| self.may_close(last_used, leave_at, cx))
            }
        };
        if !is_due {
            return Poll::Pending;
        }
        self.is_shutting_down = true;
        // An idle client may not notice the close, so it must not be waited for.
        self.activity.state.lock().may_be_uploading &= idle_since.flatten().is_none();
        Poll::Ready(Action::ShutDownGracefully)
    }

    /// Whether an idle connection may close now. If not, the task is woken when it may.
    fn may_close(&mut self, last_used: Instant, not_before: Instant, cx: &mut Context<'_>) -> bool {
        let due = not_before.max(last_used + self.activity.scope.within_flush(ONE_MORE_REQUEST));
        self.idle.insert(Box::pin(sleep_until(due))).poll_unpin(cx).is_ready()
    }
}
