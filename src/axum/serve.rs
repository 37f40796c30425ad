//! axum's server on the timeline.

use std::any::Any;
use std::fmt::Debug;
use std::io;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{ConnectInfo, Request};
use axum::response::Response;
use axum::serve::Listener;
use futures_util::stream;
use tower_service::Service;

use crate::BoxError;
use crate::http::server::request_body::RequestBody;
use crate::http::{Connection, Incoming, Serve, ShutdownLayer, server};

/// Serves `app` until the manager has shut down and the last bytes have left, whatever the clients
/// do, and returns the report.
///
/// `app` is a [`Router`], or any other tower service, such as a router inside a layer that must run
/// before routing.
///
/// `streams` is a `&ShutdownManager`, or a [`ShutdownLayer`] with settings of its own; the layer says
/// what each kind of response gets. Several servers can share a manager. Any listener that axum
/// takes will do, and handlers can extract the peer's address as [`ConnectInfo`], with no call to
/// `into_make_service_with_connect_info`. A `Connected` type of your own needs
/// [your own serve call](crate::http).
///
/// A client has 30 seconds to send the head of an HTTP/1 request.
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
pub fn serve<L>(
    listener: L,
    mut app: impl Service<
        Request,
        Response = Response<impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static>,
        Error: Into<BoxError>,
        Future: Send,
    > + Clone
    + Send
    + 'static,
    streams: impl Into<ShutdownLayer>,
) -> Serve
where
    L: Listener<Addr: Clone + Debug + Sync>,
{
    // `with_state` builds the routes once, which would otherwise be done for each request.
    if let Some(router) = (&mut app as &mut dyn Any).downcast_mut::<Router>() {
        *router = std::mem::take(router).with_state(());
    }
    let incoming = stream::unfold(listener, |mut listener| async {
        let (io, peer) = listener.accept().await;
        Some(((io, Some(ConnectInfo(peer))), listener))
    });
    // An empty body takes no allocation.
    let to_body =
        |body: RequestBody<_>| if body.is_end_stream() { Body::empty() } else { Body::new(body) };
    server::hyper::serve(incoming, app, to_body, true, streams.into())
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
