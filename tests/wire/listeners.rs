//! TCP, Unix and TLS listeners, and what handlers learn of their peers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, WebSocketUpgrade};
use axum::response::Sse;
use axum::routing::get;
use futures::{FutureExt, StreamExt};
use http::Version;
use hyper_util::rt::TokioIo;
use stream_shutdown::http::Connections;
use tls_listener::TlsListener;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message;
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};

use crate::client::{Client, VERSIONS, assert_complete_until_shutdown, soon};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::server::*;
use crate::tls;

fn app() -> Router {
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let socket =
        async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(|it| it.for_each(async |_| {}));
    Router::new()
        .route("/", get(async || Sse::new(three_events())))
        .route("/peer", get(peer))
        .route("/ws", get(socket))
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
async fn axum_handlers_know_their_peer() {
    let server = Server::axum(app(), &manager(Duration::ZERO)).await;
    for version in VERSIONS {
        let tcp = TcpStream::connect(server.address).await.unwrap();
        let own_address = tcp.local_addr().unwrap().to_string();
        assert_eq!(
            Client::over(tcp, version).await.get("/peer").await.text().await,
            (200, own_address)
        );
    }
}

#[tokio::test]
async fn axum_serves_unix_sockets_and_tls() {
    let (streams, directory) = (manager(Duration::ZERO), tempfile::tempdir().unwrap());
    let path = directory.path().join("socket");
    let unix = tokio::spawn(stream_shutdown::axum::serve(
        UnixListener::bind(&path).unwrap(),
        app(),
        &streams,
    ));

    let identity = tls::Identity::new();
    let listener = |tcp| with_tls(tcp, &identity);
    let tls =
        Server::start(|tcp| stream_shutdown::axum::serve(listener(tcp), app(), &streams)).await;
    let secured = identity.connect(tls.address, Version::HTTP_2);
    let websocket =
        client_async("wss://localhost/ws", identity.connect(tls.address, Version::HTTP_11).await);
    let (websocket, _) = websocket.await.unwrap();

    let mut replies = [
        Client::over(UnixStream::connect(&path).await.unwrap(), Version::HTTP_11)
            .await
            .subscribe("/")
            .await,
        Client::over(secured.await, Version::HTTP_2).await.subscribe("/").await,
    ];
    for reply in &mut replies {
        reply.read().await.unwrap();
    }
    streams.shutdown();
    for reply in replies {
        assert_complete_until_shutdown(reply.events().await);
    }
    let messages: Vec<_> = soon(websocket.map(Result::unwrap).collect()).await;
    assert!(
        matches!(&messages[..], [Message::Close(Some(close))] if u16::from(close.code) == 1012)
    );
    assert_eq!(soon(unix).await.unwrap().unwrap().connections_cut(), 0);
    assert_eq!(tls.report().await.connections_cut(), 0);
}

#[tokio::test]
async fn tonic_serves_unix_sockets_and_tls_with_the_servers_own_layers() {
    let (streams, directory) = (manager(Duration::ZERO), tempfile::tempdir().unwrap());
    let (path, routes) = (directory.path().join("socket"), routes(&streams).await);
    let (listener, builder) =
        (UnixListener::bind(&path).unwrap(), tonic::transport::Server::builder());
    let unix = tokio::spawn(stream_shutdown::tonic::serve(
        listener,
        builder.clone(),
        routes.clone(),
        &streams,
    ));
    let connect = tower::service_fn(move |_| {
        let path = path.clone();
        async { UnixStream::connect(path).await.map(TokioIo::new) }
    });
    let over_unix = Endpoint::from_static("http://localhost").connect_with_connector(connect).await;

    let tls::Identity { certificate, key } = tls::Identity::new();
    let (peers, mut seen_peers) = mpsc::unbounded_channel();
    let builder = builder
        .tls_config(ServerTlsConfig::new().identity(Identity::from_pem(&certificate, key)))
        .unwrap()
        .layer(InterceptorLayer::new(move |request: tonic::Request<()>| {
            peers.send(request.remote_addr()).unwrap();
            Ok(request)
        }));
    let serve =
        |tcp| stream_shutdown::tonic::serve(TcpIncoming::from(tcp), builder, routes, &streams);
    let tls = Server::start(serve).await;
    let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(certificate));
    let endpoint = Endpoint::try_from(format!("https://{}", tls.address)).unwrap();
    let over_tls = endpoint.tls_config(trust.domain_name("localhost")).unwrap().connect().await;

    let mut calls = Vec::new();
    for channel in [over_unix, over_tls] {
        calls.push(Ticker(channel.unwrap()).ticks(10, None).await.unwrap());
    }
    assert!(seen_peers.recv().await.unwrap().unwrap().ip().is_loopback());
    streams.shutdown();
    for ticks in calls {
        assert_unavailable(&read_ticks(ticks).await.1.unwrap(), "closed");
    }
    assert_eq!(soon(unix).await.unwrap().unwrap().connections_cut(), 0);
    assert_eq!(tls.report().await.connections_cut(), 0);
}
