//! tonic's server on the timeline.

use std::any::Any;
use std::convert::Infallible;
use std::future::pending;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::MapOk;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryFutureExt};
use http::{Request, Response};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tower_layer::{Layer, layer_fn};
use tower_service::Service;

use crate::http::server::listener::{self, IntoIncoming};
use crate::http::server::request_body::RequestBody;
use crate::http::server::{ClosePort, generations};
use crate::http::{Connection, ResponseFuture, ShutdownBody, ShutdownLayer};
use crate::registry::catch_panic;
use crate::scope::BoxError;

/// How long a connection is quiet before its peer is probed, and the time between probes.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// The server that [`serve`] returns.
pub type Serve = crate::http::Serve<private::Tonic>;

mod private {
    /// tonic runs the connections.
    #[derive(Debug)]
    pub struct Tonic;
}

/// Serves `routes` until the manager has shut down and the last statuses have left, whatever the
/// clients do, and returns the report.
///
/// Where you had `server.add_service(a).add_service(b).serve(address)`, pass `server` and
/// `Routes::new(a).add_service(b)`.
///
/// `server` brings its settings, TLS and layers, which sit outside ours. `streams` is a
/// `&ShutdownManager`, or a [`ShutdownLayer`] with settings of its own; the layer says what each kind
/// of call gets. Several servers can share a manager.
///
/// In a shutdown the listener closes when draining begins, so that clients go to another backend.
/// It stays open through a reversible drain, and if the layer has a
/// [predicate](ShutdownLayer::while_draining).
///
/// ```no_run
/// # use std::time::Duration;
/// # use stream_shutdown::ShutdownManager;
/// # use tonic::{service::Routes, transport::Server};
/// # async fn run(listener: tokio::net::TcpListener, routes: Routes) -> std::io::Result<()> {
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
/// streams.shutdown_on_signal()?;
/// let report = stream_shutdown::tonic::serve(listener, Server::builder(), routes, &streams).await?;
/// # Ok(()) }
/// ```
#[track_caller]
pub fn serve<Kind, L, S, B>(
    listener: impl Listener<Kind>,
    server: Server<L>,
    routes: Routes,
    streams: impl Into<ShutdownLayer>,
) -> Serve
where
    L: Layer<Routes, Service = S> + Clone + Send + 'static,
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError> + Send,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Kind: 'static,
{
    if let Some(listener) = (&listener as &dyn Any).downcast_ref() {
        turn_on_keepalive(listener);
    }
    let layer = streams.into();
    // The server's own layers take nothing but `Routes`, so ours goes inside each route.
    let around = layer.clone();
    let around = layer_fn(move |inner| Tracking { inner, layer: around.clone() });
    let routes = Routes::from(routes.into_axum_router().layer(around)).prepare();

    let run = move |incoming: BoxStream<'static, _>| {
        // With a signal, tonic shuts down gracefully when its stream of connections ends.
        let incoming = incoming.map(Ok::<_, Infallible>);
        let serving =
            server.clone().serve_with_incoming_shutdown(routes.clone(), incoming, pending());
        serving.unwrap_or_else(|error| {
            catch_panic(|| tracing::error!(%error, "tonic's server failed"))
        })
    };
    let incoming = listener::retrying(listener.into_incoming()).map(|io| (io, ()));
    // gRPC clients fail over from a closed port, and not from one that refuses their calls.
    let close_port = ClosePort::WhenDrainingBegins.for_layer(&layer);
    Serve::new(
        layer.manager().clone(),
        incoming,
        close_port,
        private::Tonic,
        |_, connections, port| {
            let mut serve = generations::serve(port, run);
            move |(io, ())| serve(connections.wrap(io))
        },
    )
}

/// tonic applies a `Server`'s keepalive only to sockets that it binds, and does not let us read the
/// setting. Without keepalive, a peer that has died keeps a quiet stream open for ever. Connections
/// inherit it from their listener.
fn turn_on_keepalive(listener: &TcpListener) {
    let socket = SockRef::from(listener);
    if socket.keepalive().is_ok_and(|is_on| !is_on) {
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
        if let Err(error) = socket.set_tcp_keepalive(&keepalive) {
            catch_panic(|| tracing::warn!(%error, "cannot turn on TCP keepalive"));
        }
    }
}

/// The layer's service, with the two things that only a server's bodies are fit for. The request's
/// body fails when its call is ended, and the response's can be dropped if its client stalls.
#[derive(Clone)]
struct Tracking<S> {
    inner: S,
    layer: ShutdownLayer,
}

type Tracked<B> = Response<ShutdownBody<B>>;

impl<S, In, Out> Service<Request<In>> for Tracking<S>
where
    S: Service<Request<RequestBody<In>>, Response = Response<Out>>,
    Out: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Tracked<Out>;
    type Error = S::Error;
    type Future = MapOk<ResponseFuture<S::Future, Out>, fn(Tracked<Out>) -> Tracked<Out>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let response = ResponseFuture::start(&self.layer, request, None, |request, record| {
            record.enter(|| self.inner.call(request.map(|body| RequestBody::new(body, record))))
        });
        response.map_ok(|mut response| {
            response.body_mut().make_revocable();
            response
        })
    }
}

/// What [`serve`] listens on: a [`TcpListener`], a `UnixListener`, or any stream of connections that
/// tonic takes. `Kind` is inferred.
///
/// tonic applies a `Server`'s TCP settings only to sockets that it binds itself. So connections from
/// a `TcpListener` get nodelay, and a keepalive probe after 15 quiet seconds unless the listener has
/// keepalive already. For other values, pass a `TcpIncoming`, which starts out with neither:
///
/// ```no_run
/// # use std::time::Duration;
/// # fn run(listener: tokio::net::TcpListener) {
/// let incoming = tonic::transport::server::TcpIncoming::from(listener)
///     .with_nodelay(Some(true))
///     .with_keepalive(Some(Duration::from_secs(60)));
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "`serve` cannot listen on `{Self}`",
    label = "expected tokio's `TcpListener` or `UnixListener`, or a stream of connections",
    note = "if it is an address, `bind` it; if it is std's, call `set_nonblocking` and `from_std`",
    note = "if it is a stream, it must be `Send`, and yield `Result`s of tonic's `Connected`"
)]
pub trait Listener<Kind>: IntoIncoming<Kind, Io: Connected> {}

#[diagnostic::do_not_recommend]
impl<L: IntoIncoming<Kind, Io: Connected>, Kind> Listener<Kind> for L {}

impl<T: Connected> Connected for Connection<T> {
    type ConnectInfo = T::ConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.get_ref().connect_info()
    }
}
