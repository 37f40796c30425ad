//! A stream that reaches its maximum lifetime takes its connection with it.

use std::convert::Infallible;

use axum::Router;
use axum::response::Sse;
use axum::routing::get;
use futures::{StreamExt, stream};
use http::Version;
use stream_shutdown::ShutdownManager;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::client::{Client, VERSIONS};
use crate::grpc::connect;
use crate::grpc_client::{assert_unavailable, read_ticks};
use crate::loopback::{event, three_events};
use crate::memory::*;
use crate::ticker::Clock;
use crate::ticker::proto::ticker_server::TickerServer;

fn brief() -> ShutdownManager {
    ShutdownManager::builder().max_lifetime(ms(1000)).build()
}

fn app(streams: &ShutdownManager) -> Router {
    let streams = streams.clone();
    let own = async move || {
        Sse::new(streams.track(stream::pending()).end_with(|_| Ok::<_, Infallible>(event(9))))
    };
    Router::new()
        .route("/", get(async || Sse::new(three_events())))
        .route("/own-ending", get(own))
        .route("/short", get(async || Sse::new(three_events().take(3))))
        .route("/slow", get(async || (sleep(ms(3000)).await, "late").1))
}

#[tokio::test(start_paused = true)]
async fn the_connection_closes_after_the_ending_whoever_chose_that() {
    for (version, path) in VERSIONS.map(|it| [(it, "/"), (it, "/own-ending")]).concat() {
        let streams = brief();
        let server = Memory::http(app(&streams), &streams);
        let mut client = Client::over(server.connect(1 << 16), version).await;
        assert!(!client.subscribe(path).await.events().await.is_empty());
        assert_about(time(&mut client.connection).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_by_itself_leaves_its_connection_be() {
    for version in VERSIONS {
        let streams = brief();
        let server = Memory::http(app(&streams), &streams);
        let mut client = Client::over(server.connect(1 << 16), version).await;
        for _ in 0..3 {
            assert_eq!(client.subscribe("/short").await.events().await.len(), 3);
            sleep(ms(2000)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn on_http2_its_other_requests_finish() {
    let streams = brief();
    let server = Memory::http(app(&streams), &streams);
    let mut client = Client::over(server.connect(1 << 16), Version::HTTP_2).await;
    let events = client.subscribe("/").await;
    let (events, slow) =
        tokio::join!(events.events(), async { client.get("/slow").await.text().await });
    assert_eq!(events.last().unwrap().json()["reason"], "lifetime_reached");
    assert_eq!(slow, (200, "late".into()));
    assert_about(time(&mut client.connection).await, 0);
}

#[tokio::test(start_paused = true)]
async fn under_tonic_it_takes_max_connection_age_to_move_a_client() {
    for (age, expected) in [(None, 1), (Some(ms(700)), 4)] {
        let tonic = age.into_iter().fold(Server::builder(), Server::max_connection_age);
        let routes = Routes::new(TickerServer::new(Clock));
        let server = Memory::start(|it| stream_shutdown::tonic::serve(it, tonic, routes, &brief()));
        let (client, connections) = connect(&server);
        for _ in 0..4 {
            let (_, status) = read_ticks(client.ticks(100, None).await.unwrap()).await;
            assert_unavailable(&status.unwrap(), "lifetime_reached");
            sleep(ms(10)).await;
        }
        assert_eq!(connections.len(), expected);
    }
}
