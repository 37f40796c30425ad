//! An axum server that speaks HTTP/1.1 and HTTP/2 over TLS, and stops on time.
//!
//! ```text
//! openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem
//! cargo run --features axum-ws --example tls -- --cert cert.pem --key key.pem
//! curl --cacert cert.pem -N https://localhost:3443/events
//! ```

#[path = "../common/mod.rs"]
mod common;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, State, WebSocketUpgrade};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use clap::Parser;
use stream_shutdown::{BoxError, ShutdownManager};
use tls_listener::TlsListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Serves the client's address at /, numbered events at /events, and an echo at /ws.
///
/// SIGTERM or Ctrl-C stops the server, and a Ctrl-C after that forces it.
#[derive(Parser)]
struct Flags {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3443")]
    listen: String,
    /// The chain of certificates, as PEM
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// The private key, as PEM
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    policy: common::Policy,
}

#[tokio::main]
async fn main() {
    common::log_to_stderr();
    run(Flags::parse()).await.unwrap_or_else(common::fail);
}

async fn run(flags: Flags) -> Result<(), BoxError> {
    let streams = flags.policy.manager();
    streams.shutdown_on_signal()?;

    let app = Router::new()
        .route("/", get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string()))
        .route("/events", get(events))
        .route("/ws", any(echo))
        .with_state(streams.clone());

    // This listener shakes hands with many clients at once, so a silent one delays nobody.
    let listener = TlsListener::new(acceptor(&flags)?, common::listen(&flags.listen).await?);
    println!("listening on https://{}", listener.local_addr()?);
    let report = stream_shutdown::axum::serve(listener, app, &streams).await?;
    println!("{report}");
    Ok(())
}

fn acceptor(Flags { cert, key, .. }: &Flags) -> Result<TlsAcceptor, BoxError> {
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain = chain.map_err(|error| format!("cannot read {}: {error}", cert.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("cannot read {}: {error}", key.display()))?;
    #[allow(deprecated, reason = "ring builds quickly; for post-quantum TLS, use aws-lc-rs")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    // Without this, no client would try HTTP/2.
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

async fn events() -> impl IntoResponse {
    Sse::new(async_stream::stream! {
        for id in 1_u64.. {
            yield Ok::<_, axum::Error>(Event::default().id(id.to_string()).data("tick"));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
}

/// With TLS, browsers may open a WebSocket over HTTP/2, and that needs the wrapper.
async fn echo(State(streams): State<ShutdownManager>, upgrade: WebSocketUpgrade) -> Response {
    stream_shutdown::axum::websocket(&streams, upgrade, async |mut socket| {
        while let Some(Ok(message)) = socket.recv().await {
            let _ = socket.send(message).await;
        }
    })
}
