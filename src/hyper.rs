//! For hyper 1 with no framework: a server that stops on time.

use std::any::Any;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio::net::TcpStream;
use tower::ServiceExt;
use tower_service::Service;

use crate::http::server::listener::{self, IntoIncoming};
use crate::http::{Serve, ShutdownLayer, server};
use crate::scope::BoxError;

/// Serves HTTP/1 and HTTP/2 with a tower service until the manager has shut down and the last bytes
/// have left, whatever the clients do, and returns the report.
///
/// `streams` is a `&ShutdownManager`, or a [`ShutdownLayer`] with settings of its own; the layer says
/// what each kind of response gets. Over plain TCP, a request's extensions have the peer's
/// [`SocketAddr`]. A new connection has 30 seconds to send its first request.
///
/// ```no_run
/// # use std::time::Duration;
/// # use stream_shutdown::ShutdownManager;
/// # async fn run(listener: tokio::net::TcpListener) -> std::io::Result<()> {
/// let service = tower::service_fn(async |_request: http::Request<hyper::body::Incoming>| {
///     Ok::<_, std::convert::Infallible>(http::Response::new(String::from("hello")))
/// });
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
/// streams.shutdown_on_signal()?;
/// let report = stream_shutdown::hyper::serve(listener, service, &streams).await?;
/// # Ok(()) }
/// ```
#[track_caller]
pub fn serve<Kind, S, B>(
    listener: impl Listener<Kind>,
    service: S,
    streams: impl Into<ShutdownLayer>,
) -> Serve
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Kind: 'static,
{
    let incoming = listener::retrying(listener.into_incoming()).map(move |io| {
        let (peer, service) = (peer_of(&io), service.clone());
        let handler = move |mut request: Request<Incoming>, _: &_| {
            peer.map(|peer| request.extensions_mut().insert(peer));
            service.clone().oneshot(request)
        };
        (io, handler)
    });
    server::hyper::serve(incoming, streams.into())
}

fn peer_of(io: &dyn Any) -> Option<SocketAddr> {
    io.downcast_ref::<TcpStream>()?.peer_addr().ok()
}

/// What [`serve`] listens on: a [`TcpListener`](tokio::net::TcpListener), whose connections get
/// nodelay; a `UnixListener`; or any stream of `Result`s of connections, such as TLS streams whose
/// handshakes are done. `Kind` is inferred.
#[diagnostic::on_unimplemented(
    note = "pass a `tokio::net::TcpListener`, a `UnixListener`, or a stream of connections"
)]
pub trait Listener<Kind>: IntoIncoming<Kind> {}

impl<L: IntoIncoming<Kind>, Kind> Listener<Kind> for L {}
