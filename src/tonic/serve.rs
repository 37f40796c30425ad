//! tonic's server on the timeline.

use std::any::Any;
use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::{Request, Response};
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tower_layer::{Layer, layer_fn};
use tower_service::Service;

use crate::BoxError;
use crate::http::server::generations::{self, Accepting, Generation};
use crate::http::server::listener::{self, Sealed};
use crate::http::server::service::ServerService;
use crate::http::{Connection, Connections, Serve, ShutdownLayer};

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
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(10));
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
    let layer = streams.into().served();
    let connections = Connections::new(layer.manager());
    let accepted = connections.clone();
    let accepting = Accepting {
        // gRPC clients fail over from a closed port, and not from one that refuses their calls.
        closes_early: !layer.has_predicate(),
        may_shake_hands: may_shake_hands(&listener),
    };
    let incoming = listener::retrying(listener.into_incoming()).map(move |io| accepted.wrap(io));
    let router = routes.prepare().into_axum_router();
    let run = move |Generation { incoming, signal, activity }| {
        let incoming = incoming.map(Ok::<_, Infallible>);
        // The server's layers take nothing but `Routes`, so ours must go inside each route. That
        // costs five allocations a call, which a server with no layers is spared.
        let running = if let Some(bare) = (&server as &dyn Any).downcast_ref::<Server>() {
            let service = ServerService { inner: router.clone(), activity };
            bare.clone().serve_with_incoming_shutdown(service, incoming, signal).boxed()
        } else {
            let around = layer_fn(move |inner| ServerService { inner, activity: activity.clone() });
            let routes = Routes::from(router.clone().layer(around)).prepare();
            server.clone().serve_with_incoming_shutdown(routes, incoming, signal).boxed()
        };
        running.map(|result| {
            let _ = result.inspect_err(|error| tracing::error!(%error, "tonic's server failed"));
        })
    };
    Serve::new(
        connections.clone(),
        incoming,
        accepting,
        generations::serve(connections, layer, run),
    )
}

fn may_shake_hands<L: Listener<Kind>, Kind>(_: &L) -> bool {
    listener::may_shake_hands::<L::Io>()
}

/// What [`serve`] listens on: a [`TcpListener`](tokio::net::TcpListener), a `UnixListener`, or any stream of connections that
/// tonic takes. `Kind` is inferred.
///
/// Connections from a `TcpListener` have nodelay set, as is tonic's default. tonic applies a
/// `Server`'s own TCP settings only to sockets that it binds, so for others pass a
/// [`TcpIncoming`](tonic::transport::server::TcpIncoming).
#[diagnostic::on_unimplemented(
    note = "pass a `tokio::net::TcpListener`, a `UnixListener`, or a stream of connections"
)]
pub trait Listener<Kind>: Sealed<Kind, Io: Connected> {}

impl<L: Sealed<Kind, Io: Connected>, Kind> Listener<Kind> for L {}

impl<T: Connected> Connected for Connection<T> {
    type ConnectInfo = T::ConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.get_ref().connect_info()
    }
}
