//! For hyper 1 with no framework: a server that stops on time.

use std::any::Any;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::StreamExt;
use http::Response;
use http_body::Body;
use tokio::net::TcpStream;
use tower::ServiceExt;
use tower_service::Service;

use crate::http::server::listener::{self, IntoIncoming};
use crate::http::{Serve, ShutdownLayer, server};
use crate::scope::BoxError;

type Request = http::Request<hyper::body::Incoming>;

/// Serves HTTP/1 and HTTP/2 with a tower service until the manager has shut down and the last bytes
/// have left, whatever the clients do, and returns the report.
///
/// `service` is a [`Service`] that takes a `Request<Incoming>` and returns a `Response<B>`. Its
/// future must be `Send`, and its error must convert to a [`BoxError`].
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
    S: private::Responds<B, Responding: Send> + Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Kind: 'static,
{
    let incoming = listener::retrying(listener.into_incoming()).map(move |io| {
        let (peer, service) = (peer_of(&io), service.clone());
        let handler = move |mut request: Request, _: &_| {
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
    message = "`serve` cannot listen on `{Self}`",
    label = "expected tokio's `TcpListener` or `UnixListener`, or a stream of connections",
    note = "if it is an address, `bind` it; if it is std's, call `set_nonblocking` and `from_std`",
    note = "if it is a stream, it must be `Send`, and yield `Result`s of `AsyncRead + AsyncWrite`"
)]
pub trait Listener<Kind>: IntoIncoming<Kind> {}

#[diagnostic::do_not_recommend]
impl<L: IntoIncoming<Kind>, Kind> Listener<Kind> for L {}

mod private {
    use super::*;

    /// It is a trait of our own so that the compiler's error can say what to do. `Send` is left to
    /// the caller's bounds, because the compiler then points at the value that is not `Send`.
    #[diagnostic::on_unimplemented(
        message = "`serve` cannot serve `{Self}`",
        label = "expected a tower service for `Request<Incoming>` that returns a `Response`",
        note = "if it is axum's `Router<State>`, call `with_state` first",
        note = "if it is from hyper's `service_fn`, use tower's",
        note = "if it is tower's `Shared` or another maker of services, pass the service itself"
    )]
    pub trait Responds<B>:
        Service<Request, Response = Response<B>, Error: Into<BoxError>, Future = Self::Responding>
    {
        type Responding;
    }

    #[diagnostic::do_not_recommend]
    impl<S: Service<Request, Response = Response<B>, Error: Into<BoxError>>, B> Responds<B> for S {
        type Responding = S::Future;
    }
}
