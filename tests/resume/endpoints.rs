//! A server of events at an address that outlives it, and hyper's and reqwest's ends of its connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::response::sse::{Event, Sse};
use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
#[cfg(unix)]
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

use crate::script::*;

pub const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

/// Sends the two events after `Last-Event-ID`, and then stays open. At `/later` they are not ready at
/// once, so a refusal carries none of them.
fn app() -> Router {
    Router::new().fallback(async |uri: Uri, headers: HeaderMap| {
        let after = headers.get("last-event-id").map_or("0", |id| id.to_str().unwrap());
        let after: u64 = after.parse().unwrap();
        let is_later = uri.path() == "/later";
        let event = move |id: u64| async move {
            if is_later {
                sleep(millis(300)).await;
            }
            Ok::<_, Infallible>(Event::default().id(id.to_string()).data("x"))
        };
        Sse::new(stream::iter([after + 1, after + 2]).then(event).chain(stream::pending()))
    })
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Where one server after another listens.
pub enum Address {
    /// The socket does not listen. It keeps others from taking the port between two servers.
    Tcp(TcpSocket),
    #[cfg(unix)]
    Unix(tempfile::TempDir),
}

impl Address {
    pub fn tcp() -> Self {
        Self::Tcp(Self::bind(([127, 0, 0, 1], 0).into()))
    }

    /// One of each kind that this system has.
    pub fn all() -> Vec<Self> {
        vec![
            Self::tcp(),
            #[cfg(unix)]
            Self::Unix(tempfile::tempdir().unwrap()),
        ]
    }

    pub fn bind(address: SocketAddr) -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        #[cfg(unix)]
        socket.set_reuseport(true).unwrap();
        #[cfg(windows)]
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).unwrap();
        socket
    }

    pub fn listen(reserved: &TcpSocket) -> TcpListener {
        Self::bind(reserved.local_addr().unwrap()).listen(128).unwrap()
    }

    #[cfg(unix)]
    pub fn file(directory: &tempfile::TempDir) -> std::path::PathBuf {
        directory.path().join("socket")
    }

    /// Listens at once. The future serves until `streams` has shut down, and then leaves no socket.
    pub fn serve<'a>(&'a self, streams: &ShutdownManager) -> impl Future<Output = ()> + use<'a> {
        let server = match self {
            Self::Tcp(reserved) => {
                stream_shutdown::axum::serve(Self::listen(reserved), app(), streams)
            }
            #[cfg(unix)]
            Self::Unix(directory) => {
                let listener = UnixListener::bind(Self::file(directory)).unwrap();
                stream_shutdown::axum::serve(listener, app(), streams)
            }
        };
        let server = tokio::spawn(server);
        async move {
            server.await.unwrap().unwrap();
            #[cfg(unix)]
            if let Self::Unix(directory) = self {
                std::fs::remove_file(Self::file(directory)).unwrap();
            }
        }
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Self::Tcp(reserved) => Box::new(TcpStream::connect(reserved.local_addr()?).await?),
            #[cfg(unix)]
            Self::Unix(it) => Box::new(UnixStream::connect(Self::file(it)).await?),
        })
    }

    pub fn reqwest(&self, version: Version) -> (reqwest::Client, String) {
        let mut builder = reqwest::Client::builder().no_proxy();
        if version == Version::HTTP_2 {
            builder = builder.http2_prior_knowledge();
        }
        let (builder, host) = match self {
            Self::Tcp(reserved) => (builder, reserved.local_addr().unwrap().to_string()),
            #[cfg(unix)]
            Self::Unix(it) => (builder.unix_socket(Self::file(it)), "localhost".to_owned()),
        };
        (builder.build().unwrap(), format!("http://{host}"))
    }
}

pub enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Sender {
    pub async fn over(
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        version: Version,
    ) -> hyper::Result<Self> {
        if version == Version::HTTP_2 {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await?;
            tokio::spawn(connection);
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection);
        Ok(Self::Http1(sender))
    }

    pub async fn ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender) => sender.ready().await,
            Self::Http2(sender) => sender.ready().await,
        }
    }

    pub async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => sender.send_request(request).await,
            Self::Http2(sender) => sender.send_request(request).await,
        }
    }
}

pub fn request(method: &str, version: Version, after: u64) -> Request<Body> {
    let request = Request::builder().method(method).version(version).uri("http://localhost/");
    request.header("last-event-id", after).body(Body::empty()).unwrap()
}
