//! Servers behind TLS, and on Unix sockets.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::response::Sse;
use axum::routing::get;
use futures::{FutureExt, StreamExt};
use http::Version;
use stream_shutdown::http::Connections;
use tls_listener::TlsListener;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message;
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};

use crate::client::{Client, assert_complete_until_shutdown, soon};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::loopback::*;
use crate::tls;

fn app() -> Router {
    let socket =
        async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(|it| it.for_each(async |_| {}));
    Router::new().route("/", get(async || Sse::new(three_events()))).route("/ws", get(socket))
}

fn with_tls(tcp: TcpListener, identity: &tls::Identity) -> TlsListener<TcpListener, TlsAcceptor> {
    TlsListener::new(Arc::new(identity.server_config()).into(), tcp)
}

#[tokio::test]
async fn wrapped_over_tls_an_idle_http1_client_does_not_delay_the_exit() {
    let (streams, identity) = (manager(Duration::ZERO), tls::Identity::new());
    let (connections, (tcp, address)) = (Connections::new(&streams), bind().await);
    let server = axum::serve(connections.listener(with_tls(tcp, &identity)), app());
    tokio::spawn(server.with_graceful_shutdown(streams.closed().map(drop)).into_future());
    let _idle = {
        let mut idle = identity.connect(address, Version::HTTP_11).await;
        idle.write_all(b"GET /missing HTTP/1.1\r\n\r\n").await.unwrap();
        idle.read_u8().await.unwrap();
        idle
    };
    streams.shutdown();
    assert_eq!(soon(connections.flush()).await.connections_cut(), 0);
}

#[tokio::test]
async fn axum_serves_tls() {
    let (streams, identity) = (manager(Duration::ZERO), tls::Identity::new());
    let listener = |tcp| with_tls(tcp, &identity);
    let server =
        Server::start(|tcp| stream_shutdown::axum::serve(listener(tcp), app(), &streams)).await;
    let http1 = identity.connect(server.address, Version::HTTP_11).await;
    let (websocket, _) = client_async("wss://localhost/ws", http1).await.unwrap();
    let http2 = identity.connect(server.address, Version::HTTP_2).await;
    let mut reply = Client::over(http2, Version::HTTP_2).await.subscribe("/").await;
    reply.read().await.unwrap();

    streams.shutdown();
    assert_complete_until_shutdown(reply.events().await);
    let messages: Vec<_> = soon(websocket.map(Result::unwrap).collect()).await;
    assert!(
        matches!(&messages[..], [Message::Close(Some(close))] if u16::from(close.code) == 1012)
    );
    assert_eq!(server.report().await.connections_cut(), 0);
}

#[tokio::test]
async fn tonic_serves_tls_with_the_servers_own_layers() {
    let streams = manager(Duration::ZERO);
    let routes = routes(&streams).await;
    let tls::Identity { certificate, key } = tls::Identity::new();
    let (peers, mut seen_peers) = mpsc::unbounded_channel();
    let builder = tonic::transport::Server::builder()
        .tls_config(ServerTlsConfig::new().identity(Identity::from_pem(&certificate, key)))
        .unwrap()
        .layer(InterceptorLayer::new(move |request: tonic::Request<()>| {
            peers.send(request.remote_addr()).unwrap();
            Ok(request)
        }));
    let serve =
        |tcp| stream_shutdown::tonic::serve(TcpIncoming::from(tcp), builder, routes, &streams);
    let server = Server::start(serve).await;
    let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(certificate));
    let endpoint = Endpoint::try_from(format!("https://{}", server.address)).unwrap();
    let channel = endpoint.tls_config(trust.domain_name("localhost")).unwrap().connect().await;
    let ticks = Ticker(channel.unwrap()).ticks(10, None).await.unwrap();
    assert!(seen_peers.recv().await.unwrap().unwrap().ip().is_loopback());

    streams.shutdown();
    assert_unavailable(&read_ticks(ticks).await.1.unwrap(), "closed");
    assert_eq!(server.report().await.connections_cut(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn axum_serves_a_unix_socket() {
    use tokio::net::{UnixListener, UnixStream};

    let (streams, directory) = (manager(Duration::ZERO), tempfile::tempdir().unwrap());
    let path = directory.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let server = tokio::spawn(stream_shutdown::axum::serve(listener, app(), &streams));
    let socket = UnixStream::connect(&path).await.unwrap();
    let mut reply = Client::over(socket, Version::HTTP_11).await.subscribe("/").await;
    reply.read().await.unwrap();

    streams.shutdown();
    assert_complete_until_shutdown(reply.events().await);
    assert_eq!(soon(server).await.unwrap().unwrap().connections_cut(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn tonic_serves_a_unix_socket() {
    use hyper_util::rt::TokioIo;
    use tokio::net::{UnixListener, UnixStream};

    let (streams, directory) = (manager(Duration::ZERO), tempfile::tempdir().unwrap());
    let (path, routes) = (directory.path().join("socket"), routes(&streams).await);
    let (listener, builder) =
        (UnixListener::bind(&path).unwrap(), tonic::transport::Server::builder());
    let server = tokio::spawn(stream_shutdown::tonic::serve(listener, builder, routes, &streams));
    let connect = tower::service_fn(move |_| {
        let path = path.clone();
        async { UnixStream::connect(path).await.map(TokioIo::new) }
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connect).await;
    let ticks = Ticker(channel.unwrap()).ticks(10, None).await.unwrap();

    streams.shutdown();
    assert_unavailable(&read_ticks(ticks).await.1.unwrap(), "closed");
    assert_eq!(soon(server).await.unwrap().unwrap().connections_cut(), 0);
}
