//! axum's server on the timeline.

use std::fmt::Debug;
use std::future::pending;
use std::io;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use axum::serve::{IncomingStream, Listener};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;
use tower_layer::Layer;

use crate::http::{Connection, Connections, Incoming, Serve, ShutdownLayer};

/// Serves `app` until the manager has shut down and the last bytes have left, whatever the clients
/// do, and returns the report.
///
/// `streams` is a `&ShutdownManager`, or a [`ShutdownLayer`] with settings of its own; the layer says
/// what each kind of response gets. Several servers can share a manager. Any listener that axum
/// takes will do, and handlers can extract the peer's address as [`ConnectInfo`], with no call to
/// `into_make_service_with_connect_info`. A `Connected` type of your own needs
/// [your own serve call](crate::http).
///
/// ```no_run
/// # use std::time::Duration;
/// # use stream_shutdown::ShutdownManager;
/// # async fn run(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(10));
/// streams.shutdown_on_signal()?;
/// let report = stream_shutdown::axum::serve(listener, app, &streams).await?;
/// # Ok(()) }
/// ```
#[track_caller]
pub fn serve<L>(listener: L, app: Router, streams: impl Into<ShutdownLayer>) -> Serve
where
    L: Listener<Addr: Clone + Debug + Sync>,
{
    let layer = streams.into();
    let connections = Connections::new(&layer.manager);
    let incoming = stream::unfold(connections.listener(listener), |mut listener| async {
        Some((listener.accept().await, listener))
    });
    // `with_state` builds the routes once, which would otherwise be done for each request.
    let app = layer.layer(app.with_state(()));
    Serve::new(&layer.manager, connections, incoming, move |feed, retired| {
        let app = app.clone();
        let per_connection =
            tower::service_fn(move |stream: IncomingStream<'_, Feed<_, L::Addr>>| {
                let peer = ConnectInfo(stream.remote_addr().clone());
                let with_peer = move |mut request: Request| {
                    request.extensions_mut().insert(peer.clone());
                    request
                };
                let boxed = |response: Response<_>| response.map(Body::new);
                future::ok(app.clone().map_request(with_peer).map_response(boxed))
            });
        axum::serve(Feed(feed), per_connection).with_graceful_shutdown(retired).into_future()
    })
}

impl<L: Listener> Listener for Incoming<L> {
    type Io = Connection<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        let (io, peer) = self.listener.accept().await;
        (self.connections.wrap(io), peer)
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}

struct Feed<Io, Addr>(BoxStream<'static, (Io, Addr)>);

impl<Io, Addr> Listener for Feed<Io, Addr>
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Addr: Send + 'static,
{
    type Io = Io;
    type Addr = Addr;

    async fn accept(&mut self) -> (Io, Addr) {
        let Some(connection) = self.0.next().await else { return pending().await };
        connection
    }

    /// Only the caller of `axum::serve` could ask, and that is this module.
    fn local_addr(&self) -> io::Result<Addr> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
