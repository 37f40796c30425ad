//! Server-sent events under `serve`, with the `sse` helper and without it.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Sse;
use axum::routing::{get, post};
use futures::{StreamExt, TryStreamExt, stream};
use stream_shutdown::ShutdownManager;
use stream_shutdown::axum::sse;
use stream_shutdown::http::ShutdownLayer;

use crate::client::{self, Client, LONG, VERSIONS, assert_complete_until_shutdown};
use crate::loopback::{Server, event, manager, three_events};
use crate::memory::*;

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
    let server = Server::axum(
        Router::new().route("/events", get(async || Sse::new(three_events()))),
        &streams,
    )
    .await;
    assert_eq!(
        client::send(server.address, "HEAD", "/events", &[], "").await.text().await,
        (200, "".into())
    );
    streams.shutdown();
    assert_eq!(server.report().await.counts().held(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_sse_helper_ends_a_post_as_the_layer_would() {
    let streams = policy(0, 5000);
    let helper = async |State(streams): State<ShutdownManager>| sse(&streams, three_events());
    let server =
        Memory::http(Router::new().route("/", post(helper)).with_state(streams.clone()), &streams);
    let client = server.ask("POST /").await;
    streams.shutdown();
    let text = read_rest(client).await;
    assert!(text.contains("\nretry: ") && !text.contains("event:") && !text.ends_with("0\r\n\r\n"));
}

#[tokio::test(start_paused = true)]
async fn forty_clients_get_the_handlers_own_ending() {
    let streams = ShutdownManager::builder().spread(ms(1000)).build();
    let events = async |State(streams): State<ShutdownManager>| {
        let bye = |_| Ok::<_, Infallible>(axum::response::sse::Event::default().data("bye"));
        Sse::new(streams.track(stream::pending()).end_with(bye))
    };
    let server =
        Memory::http(Router::new().route("/", get(events)).with_state(streams.clone()), &streams);
    let clients: Vec<_> = stream::iter(0..40).then(|_| server.ask("GET /")).collect().await;
    streams.shutdown();
    for client in clients {
        assert_eq!(read_rest(client).await, "B\r\ndata: bye\n\n\r\n0\r\n\r\n");
    }
    assert_eq!(server.report().await.counts().closed(), 80);
}
