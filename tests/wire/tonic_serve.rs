//! `tonic::serve`, health and the conversion to `Status`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::response::Sse;
use axum::routing::get;
use futures::{StreamExt, stream};
use http::Version;
use stream_shutdown::lifecycle::{Lifecycle, Probes};
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};

use crate::client::{self, Client, LONG, assert_complete_until_shutdown, eventually, soon};
use crate::grpc_client::*;
use crate::server::*;

#[tokio::test]
async fn the_error_converts_to_unavailable() {
    let streams = manager(Duration::ZERO).scope("caf\u{e9}\n").build();
    streams.hand_over("b.example:443").unwrap();
    let mut tracked = streams.track_fallible(stream::pending::<Result<(), Status>>());
    streams.shutdown();

    let status = tracked.next().await.unwrap().unwrap_err();
    assert_unavailable(&status, "closed");
    assert_eq!(status.message(), "shutdown in progress");
    assert_eq!(status.metadata().get("shutdown-scope").unwrap(), "caf%C3%A9%0A");
    assert_eq!(status.metadata().get("shutdown-hand-over").unwrap(), "b.example:443");
    assert_unavailable(&streams.admit().unwrap_err().into(), "refused");
}

#[tokio::test]
async fn no_final_status_is_lost_among_a_thousand() {
    let streams = manager(Duration::ZERO);
    let server = Server::tonic(&streams).await;
    let mut readers = Vec::new();
    for _ in 0..10 {
        let client = Ticker::connect(server.address).await;
        for _ in 0..100 {
            readers.push(tokio::spawn(read_ticks(client.ticks(99_999, None).await.unwrap())));
        }
    }
    streams.shutdown();
    let report = server.report().await;
    assert_eq!((report.counts().closed(), report.connections_cut()), (1000, 0));
    for reader in readers {
        let (seen, status) = reader.await.unwrap();
        assert_eq!(seen, 1);
        assert_unavailable(&status.unwrap(), "closed");
    }
}

#[tokio::test]
async fn a_unary_call_in_flight_gets_its_reply_after_the_close() {
    let streams = manager(Duration::ZERO);
    let server = Server::tonic(&streams).await;
    let client = Ticker::connect(server.address).await;
    let call = tokio::spawn(async move { client.echo(&"x".repeat(1_000_000), 500).await });
    eventually(async || streams.active() == 1 || call.is_finished()).await;
    streams.shutdown();
    assert_eq!(call.await.unwrap().unwrap().len(), 1_000_000);
    assert_eq!(server.report().await.connections_cut(), 0);
}

#[tokio::test]
async fn a_drain_sends_goaway_serves_newcomers_and_can_be_resumed() {
    let streams = manager(LONG);
    let server = Server::tonic(&streams).await;
    let client = Ticker::connect(server.address).await;
    let mut ticks = client.ticks(10, None).await.unwrap();
    let mut watch = client.watch().await;
    assert_eq!(watch.next().await, Ok(Serving));
    let headers = [("content-type", "application/grpc")];
    let call = async |client: &mut Client, method| {
        let path = format!("/ticker.Ticker/{method}");
        client.try_send("POST", &path, &headers, &[0; 5][..]).await.unwrap()
    };
    let mut idle = Client::connect(server.address, Version::HTTP_2).await;
    call(&mut idle, "Echo").await.text().await;

    streams.drain();
    assert_eq!(watch.next().await, Ok(NotServing));
    soon(idle.connection).await.unwrap();
    let newcomer = Ticker::connect(server.address).await;
    assert_eq!(newcomer.echo("served", 0).await.unwrap(), "served");
    assert_eq!(newcomer.check("ticker.Ticker").await, NotServing);
    assert!(matches!(read_ticks(newcomer.ticks(10, Some(3)).await.unwrap()).await, (3, None)));

    streams.resume().unwrap();
    assert_eq!(watch.next().await, Ok(Serving));
    assert_eq!(Ticker::connect(server.address).await.echo("again", 0).await.unwrap(), "again");
    assert_eq!(soon(ticks.message()).await.unwrap().unwrap().id, 1);

    drop(ticks);
    streams.shutdown();
    assert_eq!([watch.next().await, watch.next().await], [Ok(NotServing), Err(Code::Unavailable)]);
    assert_eq!(server.report().await.connections_cut(), 0);
}

#[tokio::test]
async fn readiness_checks_feed_health() {
    let (streams, is_up) = (manager(LONG), Arc::new(AtomicBool::new(false)));
    let database = is_up.clone();
    let probes = Probes::new(&streams).readiness_check("database", LONG, move || {
        std::future::ready(if database.load(Ordering::SeqCst) {
            Ok(())
        } else {
            Err("down".into())
        })
    });
    let (routes, builder) = (routes(probes).await, tonic::transport::Server::builder());
    let server =
        Server::start(|tcp| stream_shutdown::tonic::serve(tcp, builder, routes, &streams)).await;
    let client = Ticker::connect(server.address).await;
    let mut watch = client.watch().await;
    assert_eq!(watch.next().await, Ok(NotServing));
    is_up.store(true, Ordering::SeqCst);
    assert_eq!(watch.next().await, Ok(Serving));
    assert_eq!(client.check("ticker.Ticker").await, Serving);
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

#[tokio::test]
async fn a_lifecycle_waits_for_a_server_that_was_only_spawned() {
    let lifecycle = Lifecycle::new();
    let streams = manager(Duration::ZERO).register_shutdown(&lifecycle);
    let server = Server::tonic(&streams).await;
    let mut watch = Ticker::connect(server.address).await.watch().await;
    let report = soon(lifecycle.run_until(async { _ = watch.next().await })).await;
    assert!(report.failures().is_empty() && server.task.is_finished(), "{report}");
}
