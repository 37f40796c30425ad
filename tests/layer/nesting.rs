//! However layers and hand-tracked streams are nested, the client gets one ending.

use std::time::Duration;

use stream_shutdown::{ShutdownInProgress, ShutdownManager};

use crate::harness::*;

fn refusal() -> ShutdownInProgress {
    let streams = immediate().scope("by-hand").build();
    streams.shutdown();
    streams.admit().unwrap_err()
}

fn nested(outer: &ShutdownManager, inner: &ShutdownManager, content: &str) -> (Writer, Reader) {
    let (writer, response) = source(content);
    (writer, Reader::new(through_both([outer.into(), inner.into()], get(), response)))
}

#[tokio::test(start_paused = true)]
async fn the_inner_layer_tracks_the_stream_and_the_outer_does_not() {
    let root = manager(GRACE);
    let scope = root.scope("feed").grace_period(Duration::ZERO).build();
    let (_events, mut events) = nested(&root, &scope, SSE);
    let (_call, mut call) = nested(&root, &scope, GRPC);
    call.settle().await;
    assert_eq!((root.active(), scope.active()), (2, 2));

    assert_eq!(root.shutdown().await.elapsed(), Duration::ZERO);
    let [event] = &events.read().events()[..] else { panic!() };
    assert_eq!(event.json()["scope"], "feed");
    assert_eq!(call.read().trailer("shutdown-scope"), Some("feed"));
    assert_eq!(counts(&root), [0, 0, 2, 0, 0]);
}

#[test]
fn two_layers_refuse_once() {
    let streams = immediate();
    streams.shutdown();
    let (_writer, mut reader) = nested(&streams, &streams, SSE);
    assert_eq!(reader.read().names(), ["shutdown"]);
    assert_eq!(counts(&streams), [0, 0, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_error_of_a_stream_tracked_by_hand_becomes_the_clean_ending() {
    let streams = manager(GRACE);
    let (events, mut sse) = open(&streams, SSE);
    let (messages, mut grpc) = open(&streams, GRPC);
    grpc.read();
    streams.shutdown();
    events.send("data: one\n\n");
    events.fail(axum::Error::new(refusal()));
    messages.fail(std::io::Error::from(refusal()));

    assert!(sse.read().ended && sse.error.is_none());
    assert_eq!(sse.names(), ["", "shutdown"]);
    assert_eq!(sse.events()[1].json()["scope"], "by-hand");
    assert_eq!(grpc.read().trailer("shutdown-scope"), Some("by-hand"));
    assert_eq!(counts(&streams), [0, 0, 2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn that_error_in_mid_event_stays_an_error() {
    let (writer, mut reader) = open(&immediate(), SSE);
    writer.send("data: o");
    writer.fail(refusal());
    assert!(reader.settle().await.error.is_some());
    assert_eq!(reader.text(), "data: o");
}
