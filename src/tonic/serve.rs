//! tonic's server on the timeline.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, TryFutureExt, TryStreamExt};
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::{Connected, TcpIncoming};
use tower_layer::Layer;
use tower_service::Service;

use crate::http::{Connection, Connections, Serve, ShutdownLayer};
use crate::scope::BoxError;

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
    let layer = streams.into();
    let manager = layer.manager.clone();
    let connections = Connections::new(&manager);
    let incoming = connections.listener(listener.into_incoming());
    let routes = Routes::from(routes.into_axum_router().layer(layer)).prepare();
    Serve::new(&manager, connections, incoming, move |feed, retired| {
        let server = server.clone().serve_with_incoming_shutdown(routes.clone(), feed, retired);
        server.map_err(io::Error::other)
    })
}

/// What [`serve`] listens on: a [`TcpListener`], a `UnixListener`, or any stream of connections that
/// tonic takes. `Kind` is inferred.
///
/// Connections from a `TcpListener` have nodelay set, as is tonic's default. tonic applies a
/// `Server`'s own TCP settings only to sockets that it binds, so for others pass a [`TcpIncoming`].
#[diagnostic::on_unimplemented(
    note = "pass a `tokio::net::TcpListener`, a `UnixListener`, or a stream of connections"
)]
pub trait Listener<Kind>: sealed::Sealed<Kind> {}

impl<L: sealed::Sealed<Kind>, Kind> Listener<Kind> for L {}

mod sealed {
    use super::*;

    pub trait Sealed<Kind>: 'static {
        type Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static;
    }

    // Coherence cannot tell that a socket will never be a stream, so each has a kind.
    #[derive(Debug)]
    pub enum Socket {}
    #[derive(Debug)]
    pub enum Streamed {}

    impl Sealed<Socket> for TcpListener {
        type Io = TcpStream;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static {
            TcpIncoming::from(self).with_nodelay(Some(true)).err_into()
        }
    }

    #[cfg(unix)]
    impl Sealed<Socket> for tokio::net::UnixListener {
        type Io = tokio::net::UnixStream;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static {
            let accept = move |cx: &mut std::task::Context<'_>| self.poll_accept(cx).map(Some);
            futures_util::stream::poll_fn(accept).map_ok(|(io, _)| io).err_into()
        }
    }

    impl<S, Io, E> Sealed<Streamed> for S
    where
        S: Stream<Item = Result<Io, E>> + Send + 'static,
        Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        type Io = Io;

        fn into_incoming(self) -> impl Stream<Item = Result<Io, BoxError>> + Send + 'static {
            self.err_into()
        }
    }
}

impl<T: Connected> Connected for Connection<T> {
    type ConnectInfo = T::ConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.get_ref().connect_info()
    }
}
