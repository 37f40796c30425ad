//! A server that stops with other things: under a lifecycle, or beside another on one manager.

use std::time::Duration;

use axum::Router;
use axum::response::Sse;
use axum::routing::get;
use stream_shutdown::axum::probes;
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::client::{self, assert_complete_until_shutdown, eventually, soon};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::loopback::{Server, bind, manager, three_events};

#[tokio::test]
async fn a_registered_server_answers_probes_while_starting_and_stops_in_its_phase() {
    let app = Router::new()
        .route("/", get("page"))
        .route("/events", get(async || Sse::new(three_events())));
    let (lifecycle, (listener, address)) = (Lifecycle::new(), bind().await);
    let streams = manager(Duration::ZERO).register_shutdown(&lifecycle);
    stream_shutdown::axum::serve(listener, app.merge(probes(&streams)), &streams)
        .register_shutdown(&lifecycle);
    let ((start, started), (stop, stopped)) = (oneshot::channel(), oneshot::channel::<()>());
    lifecycle.on_start(Phase::RESOURCES, "pool", async { Ok(started.await?) });
    lifecycle.on_stop(Phase::RESOURCES, "pool", async move {
        TcpStream::connect(address).await.map_or(Ok(()), |_| Err("still listening".into()))
    });
    let run = tokio::spawn(lifecycle.run_until(async { _ = stopped.await }));

    assert_eq!(client::get(address, "/healthz").await.status(), 200);
    assert_eq!(
        client::get(address, "/readyz").await.text().await,
        (503, "failing: starting\n".into())
    );
    let mut early = std::pin::pin!(async {
        tokio::join!(client::get(address, "/"), client::subscribe(address, "/events"))
    });
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut early).await.is_err());
    start.send(()).unwrap();
    let (page, mut reply) = early.await;
    assert_eq!(page.text().await, (200, "page".into()));
    eventually(async || client::get(address, "/readyz").await.status() == 200).await;

    reply.read().await.unwrap();
    drop(stop);
    assert_complete_until_shutdown(reply.events().await);
    let report = soon(run).await.unwrap();
    assert!(report.failures().is_empty(), "{report}");
    assert!(matches!(report.streams(), [only] if only.counts().held() == 0), "{report}");
}

#[tokio::test]
async fn a_lifecycle_waits_for_a_server_that_was_only_spawned() {
    let lifecycle = Lifecycle::new();
    let streams = manager(Duration::ZERO).register_shutdown(&lifecycle);
    let server = Server::tonic(&streams).await;
    let mut watch = Ticker::connect(server.address).await.watch().await;
    let report = soon(lifecycle.run_until(async { _ = watch.next().await })).await;
    assert!(report.failures().is_empty() && server.task.is_finished(), "{report}");
}

#[tokio::test]
async fn two_servers_share_one_manager() {
    let streams = manager(Duration::ZERO);
    let web =
        Server::axum(Router::new().route("/", get(async || Sse::new(three_events()))), &streams)
            .await;
    let grpc = Server::tonic(&streams).await;
    let mut events = client::subscribe(web.address, "/").await;
    events.read().await.unwrap();
    let ticks = Ticker::connect(grpc.address).await.ticks(10, None).await.unwrap();

    streams.shutdown();
    assert_complete_until_shutdown(events.events().await);
    assert_unavailable(&read_ticks(ticks).await.1.unwrap(), "closed");
    for server in [web, grpc] {
        assert_eq!(server.report().await.counts().closed(), 2);
    }
}
