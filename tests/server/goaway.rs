//! When an HTTP/2 connection is told to go, under both servers.

use axum::Router;
use axum::routing::get;
use http::Version;
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::{ShutdownLayer, Verdict};
use tokio::time::sleep;
use tonic::transport::Server;

use crate::client::Client;
use crate::memory::*;

/// It serves `/`, and while draining refuses every other path.
fn serve(is_tonic: bool, streams: &ShutdownManager) -> Memory {
    let app = Router::new().route("/", get(()));
    let layer = ShutdownLayer::new(streams).while_draining(|request| match request.uri.path() {
        "/" => Verdict::Serve,
        _ => Verdict::Refuse,
    });
    Memory::start(|pipes| match is_tonic {
        true => stream_shutdown::tonic::serve(pipes, Server::builder(), app.into(), layer),
        false => stream_shutdown::hyper::serve(pipes, app, layer),
    })
}

/// A connection that has asked for these paths. With nothing open, a GOAWAY closes it.
async fn connect(server: &Memory, paths: &[&str]) -> Client {
    let mut client = Client::over(server.connect(1 << 16), Version::HTTP_2).await;
    for &path in paths {
        assert_eq!(client.get(path).await.status() == 200, path == "/");
    }
    client
}

#[tokio::test(start_paused = true)]
async fn an_older_connection_is_sent_away_when_draining_begins_and_not_before() {
    for is_tonic in [false, true] {
        let builder = ShutdownManager::builder().readiness_delay(ms(1000));
        let streams = builder.grace_period(ms(10_000)).build();
        let (server, _open) = (serve(is_tonic, &streams), streams.admit().unwrap());
        let client = connect(&server, &["/"]).await;
        streams.shutdown();
        sleep(ms(990)).await;
        assert!(!client.connection.is_finished(), "tonic: {is_tonic}");
        sleep(ms(20)).await;
        assert!(client.connection.is_finished(), "tonic: {is_tonic}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_is_made_during_a_drain_is_sent_away_only_if_it_gets_nothing_but_refusals() {
    for is_tonic in [false, true] {
        let streams = policy(1000, 5000);
        let (server, _open) = (serve(is_tonic, &streams), streams.admit().unwrap());
        streams.drain();
        let mut clients = Vec::new();
        for paths in [&[][..], &["/"], &["/", "/refused"], &["/refused"]] {
            clients.push(connect(&server, paths).await);
        }
        // Past the end of the drain, whose later stages send nobody away.
        sleep(ms(2000)).await;
        let closed = Vec::from_iter(clients.iter().map(|client| client.connection.is_finished()));
        assert_eq!(closed, [false, false, false, true], "tonic: {is_tonic}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_tonic_a_new_connection_first_has_time_for_its_handshake() {
    let streams = policy(1000, 5000);
    let server = serve(true, &streams);
    let client = connect(&server, &["/"]).await;
    streams.drain();
    sleep(ms(90)).await;
    assert!(!client.connection.is_finished());
    sleep(ms(20)).await;
    assert!(client.connection.is_finished());
}
