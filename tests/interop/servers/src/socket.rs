//! The listening socket that a server inherits from its test, and axum on each kind of it.

use std::io;
use std::sync::Arc;

use axum::Router;
use listenfd::ListenFd;
use stream_shutdown::BoxError;
use stream_shutdown::http::{Serve, ShutdownLayer};
use tls_listener::TlsListener;
use tokio::net::{TcpListener, UnixListener};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;

const NO_SOCKET: &str = "no socket was inherited";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Transport {
    Tcp,
    /// HTTP/2 over TLS, with a certificate that the process signs itself.
    Tls,
    Unix,
}

pub enum Socket {
    Tcp(TcpListener),
    Tls(TlsListener<TcpListener, TlsAcceptor>),
    Unix(UnixListener),
}

impl Socket {
    pub fn inherit(transport: Transport) -> Result<Self, BoxError> {
        Ok(match transport {
            Transport::Tcp => Self::Tcp(inherit_tcp()?),
            Transport::Tls => Self::Tls(TlsListener::new(acceptor()?, inherit_tcp()?)),
            Transport::Unix => {
                let listener = ListenFd::from_env().take_unix_listener(0)?.ok_or(NO_SOCKET)?;
                listener.set_nonblocking(true)?;
                Self::Unix(UnixListener::from_std(listener)?)
            }
        })
    }

    /// Prints the line that `processes.py` waits for. A Unix socket is written as nginx takes it.
    pub fn announce(&self) -> Result<(), BoxError> {
        let address = match self {
            Self::Tcp(tcp) => tcp.local_addr()?.to_string(),
            Self::Tls(tls) => tls.listener().local_addr()?.to_string(),
            Self::Unix(unix) => {
                let address = unix.local_addr()?;
                format!("unix:{}", address.as_pathname().ok_or("the socket has no path")?.display())
            }
        };
        println!("listening on http://{address}");
        Ok(())
    }

    pub fn tcp(self) -> Result<TcpListener, BoxError> {
        match self {
            Self::Tcp(tcp) => Ok(tcp),
            Self::Tls(_) | Self::Unix(_) => {
                Err("this framework is served on plain TCP only".into())
            }
        }
    }

    pub fn serve(self, app: Router, layer: ShutdownLayer) -> Serve {
        match self {
            Self::Tcp(tcp) => stream_shutdown::axum::serve(tcp, app, layer),
            Self::Tls(tls) => stream_shutdown::axum::serve(tls, app, layer),
            Self::Unix(unix) => stream_shutdown::axum::serve(unix, app, layer),
        }
    }

    pub async fn serve_by_axum_alone(
        self,
        app: Router,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        match self {
            Self::Tcp(tcp) => axum::serve(tcp, app).with_graceful_shutdown(stop).await,
            Self::Tls(tls) => axum::serve(tls, app).with_graceful_shutdown(stop).await,
            Self::Unix(unix) => axum::serve(unix, app).with_graceful_shutdown(stop).await,
        }
    }
}

fn inherit_tcp() -> Result<TcpListener, BoxError> {
    let listener = ListenFd::from_env().take_tcp_listener(0)?.ok_or(NO_SOCKET)?;
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}

#[expect(deprecated, reason = "ring has no post-quantum algorithms, which loopback can do without")]
fn acceptor() -> Result<TlsAcceptor, BoxError> {
    let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let mut config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![signed.cert.into()], signed.signing_key.into())?;
    // A client that offers only HTTP/1.1 then fails its handshake, so no test falls back unnoticed.
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
