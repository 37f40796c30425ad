//! The layer and `Connections` under axum's, tonic's or hyper's own serve call.

use std::time::Duration;

use axum::Router;
use axum::response::Sse;
use axum::routing::get;
use axum::serve::Listener;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::{Connections, ShutdownLayer};
use tonic::transport::server::TcpIncoming;
use tower::Layer;

use crate::client::{self, assert_complete_until_shutdown, soon};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::loopback::*;
use crate::stubborn;

fn app() -> Router {
    Router::new().route("/", get(async || Sse::new(three_events())))
}

fn parts() -> (ShutdownManager, Connections) {
    let streams = ShutdownManager::builder().flush_timeout(Duration::from_secs(1)).build();
    let connections = Connections::new(&streams);
    (streams, connections)
}

#[tokio::test]
async fn axum() {
    let ((streams, connections), (listener, address)) = (parts(), bind().await);
    let listener = connections.listener(listener);
    assert_eq!(listener.local_addr().unwrap(), address);
    let server = axum::serve(listener, app().layer(ShutdownLayer::new(&streams)));
    let server =
        tokio::spawn(server.with_graceful_shutdown(streams.closed().map(drop)).into_future());
    let _mute = stubborn::mute(address).await;
    let mut reply = client::subscribe(address, "/").await;
    reply.read().await.unwrap();

    streams.shutdown();
    assert_complete_until_shutdown(reply.events().await);
    assert!(connections.flush().await.connections_cut() > 0);
    soon(server).await.unwrap().unwrap();
}

#[tokio::test]
async fn tonic() {
    let ((streams, connections), (listener, address)) = (parts(), bind().await);
    let server = tonic::transport::Server::builder().layer(ShutdownLayer::new(&streams));
    let server = tokio::spawn(server.serve_with_incoming_shutdown(
        routes(&streams).await,
        connections.listener(TcpIncoming::from(listener)),
        streams.closed().map(drop),
    ));
    let _mute = stubborn::mute(address).await;
    let ticks = Ticker::connect(address).await.ticks(10, None).await.unwrap();

    streams.shutdown();
    assert_unavailable(&read_ticks(ticks).await.1.unwrap(), "closed");
    assert!(connections.flush().await.connections_cut() > 0);
    soon(server).await.unwrap().unwrap();
}

#[tokio::test]
async fn plain_hyper() {
    let ((streams, connections), (listener, address)) = (parts(), bind().await);
    let service = TowerToHyperService::new(ShutdownLayer::new(&streams).layer(app()));
    let accepting = connections.clone();
    let server = tokio::spawn(async move {
        let io = TokioIo::new(accepting.wrap(listener.accept().await.unwrap().0));
        http1::Builder::new().serve_connection(io, service).await
    });
    let mut reply = client::subscribe(address, "/").await;
    reply.read().await.unwrap();

    streams.shutdown();
    assert_complete_until_shutdown(reply.events().await);
    assert_eq!(connections.flush().await.counts().closed(), 1);
    let _ = soon(server).await.unwrap();
}
