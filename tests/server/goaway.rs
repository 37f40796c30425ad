//! When an HTTP/2 connection is told to go, under both servers.

use axum::Router;
use axum::response::Sse;
use axum::routing::get;
use http::Version;
use stream_shutdown::ShutdownManager;
use tokio::time::sleep;
use tonic::transport::Server as Tonic;

use crate::client::{Client, LONG, VERSIONS, soon};
use crate::loopback::{Server, manager, three_events};
use crate::memory::*;

fn serve(is_tonic: bool, streams: &ShutdownManager) -> Memory {
    let app = Router::new().route("/", get(()));
    if is_tonic {
        Memory::start(|it| stream_shutdown::tonic::serve(it, Tonic::builder(), app.into(), streams))
    } else {
        Memory::http(app, streams)
    }
}

/// A connection that has been used. With nothing open, a GOAWAY closes it.
async fn connect(server: &Memory) -> Client {
    let mut client = Client::over(server.connect(1 << 16), Version::HTTP_2).await;
    assert_eq!(client.get("/").await.status(), 200);
    client
}

/// Checks that the connection is sent away this many milliseconds from now.
async fn assert_sent_away_in(client: Client, millis: u64) {
    let took = time(client.connection).await;
    assert!((ms(millis - 5)..ms(millis + 110)).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn an_older_connection_is_sent_away_when_draining_begins_and_not_before() {
    for is_tonic in [false, true] {
        let builder = ShutdownManager::builder().readiness_delay(ms(1000));
        let streams = builder.grace_period(ms(10_000)).build();
        let (server, _open) = (serve(is_tonic, &streams), streams.admit().unwrap());
        let client = connect(&server).await;
        streams.shutdown();
        sleep(ms(990)).await;
        assert!(!client.connection.is_finished(), "tonic: {is_tonic}");
        sleep(ms(20)).await;
        assert!(client.connection.is_finished(), "tonic: {is_tonic}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_is_made_during_a_drain_is_sent_away_when_the_drain_ends() {
    for is_tonic in [false, true] {
        let streams = policy(1000, 5000);
        let (server, _open) = (serve(is_tonic, &streams), streams.admit().unwrap());
        streams.drain();
        sleep(ms(200)).await;
        assert_sent_away_in(connect(&server).await, 800).await;

        let after = connect(&server).await;
        sleep(ms(10_000)).await;
        assert!(!after.connection.is_finished(), "tonic: {is_tonic}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_is_made_during_a_shutdown_is_sent_away_when_the_port_closes() {
    let streams = policy(1000, 5000);
    let (server, _open) = (serve(false, &streams), streams.admit().unwrap());
    streams.shutdown();
    sleep(ms(200)).await;
    assert_sent_away_in(connect(&server).await, 300).await;
    assert!(server.listener.is_closed());
}

#[tokio::test(start_paused = true)]
async fn under_tonic_a_new_connection_first_has_time_for_its_handshake() {
    let streams = policy(1000, 5000);
    let server = serve(true, &streams);
    let client = connect(&server).await;
    streams.drain();
    sleep(ms(90)).await;
    assert!(!client.connection.is_finished());
    sleep(ms(20)).await;
    assert!(client.connection.is_finished());
}

#[tokio::test]
async fn a_drain_sends_connections_away_once_and_serves_new_ones() {
    let app = Router::new()
        .route("/", get("page"))
        .route("/events", get(async || Sse::new(three_events())));
    let streams = manager(LONG);
    let server = Server::axum(app, &streams).await;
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
    sleep(ms(1300)).await;
    assert_eq!(served.get("/").await.status(), 200);

    streams.resume().unwrap();
    let mut after = connect_both().await;
    sleep(ms(1300)).await;
    for client in &mut after {
        assert_eq!(client.get("/").await.status(), 200);
    }
}
