//! axum's server on the timeline.

use std::io;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::serve::Listener;
use futures_util::{StreamExt, stream};
use tower::ServiceExt;

use super::app::App;
use crate::http::server::request_body::RequestBody;
use crate::http::{Connection, Incoming, Serve, ShutdownLayer, server};

/// Serves `app` until the manager has shut down and the last bytes have left, whatever the clients
/// do, and returns the report.
///
/// While the manager runs, it behaves as `axum::serve` does, with two differences. A new connection
/// has 30 seconds to send its first request, and a body that fails is flushed before it breaks.
///
/// `app` is a `Router`, or any other tower service, such as a router inside a layer that must run
/// before routing. Any listener that axum takes will do, if its address is `Clone` and `Sync`:
/// handlers can extract the peer's as [`ConnectInfo`].
///
/// `streams` is a `&ShutdownManager`, or a [`ShutdownLayer`] with settings of its own. The layer says
/// what each kind of response gets. Several servers can share a manager.
///
/// ```no_run
/// # use std::time::Duration;
/// # use stream_shutdown::ShutdownManager;
/// # async fn run(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
/// streams.shutdown_on_signal()?;
/// let report = stream_shutdown::axum::serve(listener, app, &streams).await?;
/// # Ok(()) }
/// ```
#[track_caller]
pub fn serve<L, Kind>(
    listener: L,
    app: impl App<L::Addr, Kind>,
    streams: impl Into<ShutdownLayer>,
) -> Serve
where
    L: Listener<Addr: Clone + Sync>,
    Kind: 'static,
{
    let mut service_for = app.into_maker();
    let accept = |mut listener: L| async move { Some((listener.accept().await, listener)) };
    let incoming = stream::unfold(listener, accept).map(move |(io, peer)| {
        let service = service_for(&peer);
        let handler = move |mut request: Request<_>, record: &_| {
            request.extensions_mut().insert(ConnectInfo(peer.clone()));
            service.clone().oneshot(request.map(|body| Body::new(RequestBody::new(body, record))))
        };
        (io, handler)
    });
    server::hyper::serve(incoming, streams.into())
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
