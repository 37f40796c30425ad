//! For hyper 1 with no framework: a server that stops on time.

use std::any::Any;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tokio::net::TcpStream;
use tower_service::Service;

use crate::BoxError;
use crate::http::server::listener::{self, Sealed};
use crate::http::{Serve, ShutdownLayer, server};

/// Serves HTTP/1 and HTTP/2 with a tower service until the manager has shut down and the last bytes
/// have left, whatever the clients do, and returns the report.
///
/// `streams` is a `&ShutdownManager`, or a [`ShutdownLayer`] with settings of its own; the layer says
/// what each kind of response gets. Over plain TCP, a request's extensions have the peer's
/// [`SocketAddr`]. A client has 30 seconds to send the head of an HTTP/1 request.
///
/// ```no_run
/// # use std::time::Duration;
/// # use stream_shutdown::ShutdownManager;
/// # async fn run(listener: tokio::net::TcpListener) -> std::io::Result<()> {
/// let service = tower::service_fn(async |_request: http::Request<hyper::body::Incoming>| {
///     Ok::<_, std::convert::Infallible>(http::Response::new(String::from("hello")))
/// });
/// let streams = ShutdownManager::with_grace_period(Duration::from_secs(10));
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
    let incoming = listener::retrying(listener.into_incoming()).map(|io| {
        let peer = peer_of(&io);
        (io, peer)
    });
    server::hyper::serve(incoming, service, |wrapped| wrapped.body, false, streams.into())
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
pub trait Listener<Kind>: Sealed<Kind> {}

impl<L: Sealed<Kind>, Kind> Listener<Kind> for L {}
