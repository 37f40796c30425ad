//! `axum::serve` and the SSE helper.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::response::Sse;
use axum::routing::get;
use futures::{StreamExt, TryStreamExt, stream};
use http::Version;
use stream_shutdown::ShutdownManager;
use stream_shutdown::axum::{probes, sse};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::{Lifecycle, Phase, Probes};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::client::{
    self, Client, LONG, NOISE, VERSIONS, assert_complete_until_shutdown, eventually, soon,
};
use crate::hostages;
use crate::server::*;

const DOWNLOAD: usize = 32 * 1024 * 1024;

fn app() -> Router {
    Router::new()
        .route("/", get("page"))
        .route("/events", get(async || Sse::new(three_events())))
        .route(
            "/flood",
            get(async || Sse::new(stream::iter(1..).map(event).map(Ok::<_, axum::Error>))),
        )
        .route("/download", get(async || vec![7_u8; DOWNLOAD]))
        .route("/never", get(pending::<()>))
}

#[tokio::test]
async fn every_way_of_tracking_gives_one_ending_and_loses_nothing() {
    for version in VERSIONS {
        let root = manager(LONG);
        let scope = root.scope("feed").grace_period(Duration::ZERO).build();
        let (plain, results, carried, by_hand) =
            (scope.clone(), scope.clone(), scope.clone(), scope.clone());
        let outer = root.clone();
        let app = Router::new()
            .route("/0", get(async move || sse(&plain, three_events().map(Result::unwrap))))
            .route("/1", get(async move || sse(&results, three_events())))
            .route(
                "/2",
                get(async move || sse(&outer, carried.track(three_events().map(Result::unwrap)))),
            )
            .route(
                "/3",
                get(async move || Sse::new(by_hand.track(three_events().map(Result::unwrap)))),
            )
            .route("/4", get(async || Sse::new(three_events())).layer(ShutdownLayer::new(&scope)));
        let server = Server::axum(app, &root).await;
        let mut replies = Vec::new();
        for route in 0..5 {
            let mut reply = Client::connect(server.address, version)
                .await
                .subscribe(&format!("/{route}"))
                .await;
            reply.read().await.unwrap();
            replies.push(reply);
        }

        root.shutdown();
        for reply in replies {
            let events = reply.events().await;
            assert_eq!(events.len(), 4);
            assert_eq!(assert_complete_until_shutdown(events).json()["scope"], "feed");
        }
        // Two of the five also have a stream that is tracked by hand.
        assert_eq!(server.report().await.counts().closed(), 7);
    }
}

#[tokio::test]
async fn events_in_one_burst_with_the_error_are_not_lost() {
    let stopped = manager(LONG);
    stopped.shutdown();
    let error = stopped.admit().unwrap_err();
    let burst = async move || Sse::new(stream::iter([Ok(event(1)), Ok(event(2)), Err(error)]));
    let server = Server::axum(Router::new().route("/", get(burst)), &manager(LONG)).await;
    for version in VERSIONS {
        let events =
            Client::connect(server.address, version).await.subscribe("/").await.events().await;
        assert_eq!(events.len(), 3);
        assert_complete_until_shutdown(events);
    }
}

#[tokio::test]
async fn a_compressed_stream_loses_nothing_and_then_fails() {
    for version in VERSIONS {
        let streams = manager(Duration::ZERO);
        let closer = streams.clone();
        let compressed = async move || {
            let closing = three_events().inspect_ok(move |_| drop(closer.shutdown()));
            ([("content-encoding", "gzip")], Sse::new(closing))
        };
        let server = Server::axum(Router::new().route("/", get(compressed)), &streams).await;
        let mut reply = Client::connect(server.address, version).await.get("/").await;
        assert!(reply.read_to_end().await.is_err());
        assert_eq!(crate::events::whole_events(&reply.data).len(), 3);
    }
}

#[tokio::test]
async fn a_head_request_leaves_nothing_behind() {
    let streams = manager(LONG);
    let server = Server::axum(app(), &streams).await;
    assert_eq!(
        client::send(server.address, "HEAD", "/events", &[], "").await.text().await,
        (200, "".into())
    );
    streams.shutdown();
    assert_eq!(server.report().await.counts().held(), 0);
}

#[tokio::test]
async fn a_drain_sends_connections_away_once_and_serves_new_ones() {
    let streams = manager(LONG);
    let server = Server::axum(app(), &streams).await;
    let _keeps_it_draining = streams.admit().unwrap();
    let connect_both = async || {
        let mut clients = Vec::new();
        for version in VERSIONS {
            let mut client = Client::connect(server.address, version).await;
            assert_eq!(client.get("/").await.text().await, (200, "page".into()));
            clients.push(client);
        }
        clients
    };
    let [mut http1, http2] = connect_both().await.try_into().ok().unwrap();
    streams.drain();
    soon(http2.connection).await.unwrap();
    assert_eq!(http1.get("/").await.response.headers()["connection"], "close");
    soon(http1.connection).await.unwrap();

    let [http1, mut served] = connect_both().await.try_into().ok().unwrap();
    soon(http1.connection).await.unwrap();
    let mut events = served.subscribe("/events").await;
    assert!(events.read().await.unwrap() && events.data.starts_with(b"id: 1"));
    tokio::time::sleep(Duration::from_millis(1300)).await;
    assert_eq!(served.get("/").await.status(), 200);

    streams.resume().unwrap();
    let mut after = connect_both().await;
    tokio::time::sleep(Duration::from_millis(1300)).await;
    for client in &mut after {
        assert_eq!(client.get("/").await.status(), 200);
    }
}

#[tokio::test]
async fn while_draining_a_connection_that_is_slow_to_speak_is_served() {
    let streams = manager(LONG);
    let server = Server::axum(app(), &streams).await;
    streams.drain();
    assert_eq!(client::get(server.address, "/").await.status(), 200);
    let slow = TcpStream::connect(server.address).await.unwrap();
    let _never_speaks = TcpStream::connect(server.address).await.unwrap();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(Client::over(slow, Version::HTTP_11).await.get("/").await.status(), 200);

    streams.shutdown();
    assert!(server.report().await.elapsed() < Duration::from_millis(1500) + 3 * NOISE);
}

#[tokio::test]
async fn a_slow_download_outlasts_the_flush_timeout_within_the_grace_period() {
    for version in VERSIONS {
        let streams =
            ShutdownManager::builder().grace_period(LONG).flush_timeout(NOISE / 2).build();
        let server = Server::axum(app(), &streams).await;
        let (_client, mut reply) = hostages::stalled(server.address, version, "/download").await;
        streams.shutdown();
        tokio::time::sleep(NOISE / 2 + Duration::from_millis(200)).await;
        reply.read_to_end().await.unwrap();
        assert_eq!(reply.data.len(), DOWNLOAD);
    }
}

#[tokio::test]
async fn what_is_left_at_the_flush_timeout_is_cut_and_can_tell() {
    let period = Duration::from_millis(300);
    let streams = ShutdownManager::builder().grace_period(period).flush_timeout(period).build();
    let server = Server::axum(app(), &streams).await;
    let (mut stalled, mut stuck) = (Vec::new(), Vec::new());
    for version in VERSIONS {
        stalled.push(hostages::stalled(server.address, version, "/download").await);
        let mut client = Client::connect(server.address, version).await;
        stuck.push(tokio::spawn(async move { client.get("/never").await.status() }));
    }
    eventually(async || streams.active() == 4).await;

    streams.shutdown();
    let address = server.address;
    let report = server.report().await;
    assert!((2 * period..2 * period + NOISE).contains(&report.elapsed()), "{report}");
    assert!((2..=4).contains(&report.connections_cut()), "{report}");
    soon(streams.released()).await;
    for (_client, mut reply) in stalled {
        assert!(reply.read_to_end().await.is_err());
    }
    for request in stuck {
        assert_eq!(request.await.unwrap(), 503);
    }
    assert!(TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn dropping_the_server_cuts_its_connections() {
    let streams = manager(LONG);
    let server = Server::axum(app(), &streams).await;
    let (_client, mut reply) = hostages::stalled(server.address, Version::HTTP_11, "/flood").await;
    server.task.abort();
    soon(streams.released()).await;
    assert!(reply.read_to_end().await.is_err());
    assert!(streams.admit().is_ok());
}

#[tokio::test]
async fn a_connection_made_just_before_the_end_is_served() {
    let streams = manager(Duration::ZERO);
    let (listener, address) = bind().await;
    let mut early = Client::connect(address, Version::HTTP_11).await;
    let request = tokio::spawn(async move { early.get("/").await.text().await });
    tokio::time::sleep(Duration::from_millis(10)).await;
    streams.shutdown();
    soon(stream_shutdown::axum::serve(listener, app(), &streams)).await.unwrap();
    assert_eq!(request.await.unwrap(), (200, "page".into()));
}

#[tokio::test]
async fn probes_name_failing_checks_and_hide_their_errors() {
    let streams = manager(LONG);
    let checks = Probes::new(&streams)
        .health_check("disk", LONG, async || Ok(()))
        .readiness_check("database", LONG, async || Err("password is hunter2".into()))
        .readiness_check("<b>cache</b>", Duration::from_millis(10), pending);
    let server = Server::axum(probes(checks), &streams).await;
    assert_eq!(client::get(server.address, "/healthz").await.text().await, (200, "ok\n".into()));
    let reply = client::get(server.address, "/readyz").await;
    assert_eq!(reply.response.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(reply.text().await, (503, "failing: database, <b>cache</b>\n".into()));
}

#[tokio::test]
async fn a_registered_server_answers_probes_while_starting_and_stops_in_its_phase() {
    let (lifecycle, (listener, address)) = (Lifecycle::new(), bind().await);
    let streams = manager(Duration::ZERO).register_shutdown(&lifecycle);
    stream_shutdown::axum::serve(listener, app().merge(probes(&streams)), &streams)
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
    let event_source = client::subscribe(address, "/events");
    assert_eq!(event_source.await.events().await[0].json()["reason"], "refused");
    assert_eq!(client::get(address, "/").await.status(), 503);
    start.send(()).unwrap();
    eventually(async || client::get(address, "/readyz").await.status() == 200).await;

    let mut reply = client::subscribe(address, "/events").await;
    reply.read().await.unwrap();
    drop(stop);
    assert_complete_until_shutdown(reply.events().await);
    let report = soon(run).await.unwrap();
    assert!(report.failures().is_empty(), "{report}");
    assert!(matches!(report.streams(), [only] if only.counts().held() == 0), "{report}");
}
