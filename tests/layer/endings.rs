//! Which ending an event stream gets.

use std::time::Duration;

use http::Request;
use stream_shutdown::ShutdownInProgress;
use stream_shutdown::http::{BodyEnding, ShutdownLayer};
use tokio::time::sleep;

use crate::harness::*;

const BROKEN: &str =
    ": shutdown in progress: closed in scope \"root\"; retry in 2.5s\nretry: 2500\n";

fn post() -> Request<()> {
    request("POST", "/", &[("accept", "application/json")])
}

fn own_bytes() -> BodyEnding {
    BodyEnding::last_bytes(|error| format!("data: {}\n\n", error.reason()))
}

#[test]
fn a_post_gets_whole_events_a_retry_line_and_a_broken_body() {
    let streams = immediate();
    let (writer, mut reader) = open_for(&streams, post(), SSE);
    writer.send("data: one\n\ndata: t");
    reader.read();
    streams.shutdown();
    writer.send("wo\n\ndata: thr");
    assert!(reader.read().error.is_none(), "hyper gets a turn to flush");
    assert!(reader.read().error.as_ref().unwrap().is::<ShutdownInProgress>());
    assert_eq!(reader.text(), format!("data: one\n\ndata: two\n\n{BROKEN}"));
    assert_eq!(counts(&streams), [0, 0, 1, 0, 0]);
}

#[test]
fn the_setting_chooses_the_ending_for_any_method() {
    for request in [get, post] {
        let end = |ending| {
            let streams = immediate();
            let layer = ShutdownLayer::new(&streams).ending(ending);
            let (_writer, mut reader) = open_for(layer, request(), SSE);
            streams.shutdown();
            reader.read().read();
            reader
        };
        let (event, broken, own) =
            (end(BodyEnding::event()), end(BodyEnding::broken()), end(own_bytes()));
        assert_eq!((event.names(), event.error.is_some()), (vec!["shutdown".into()], false));
        assert_eq!((broken.text(), broken.error.is_some()), (BROKEN, true));
        assert_eq!((own.text(), own.error.is_some()), ("data: closed\n\n", false));
    }
}

#[test]
fn a_refused_get_has_the_chosen_ending_alone() {
    let streams = immediate();
    streams.drain();
    let (_writer, mut reader) = open(ShutdownLayer::new(&streams).ending(own_bytes()), SSE);
    assert_eq!(reader.read().text(), "data: refused\n\n");
}

#[test]
fn the_innermost_layer_that_chooses_an_ending_decides() {
    for (inner_choice, expected) in
        [(None, "data: closed\n\n"), (Some(BodyEnding::broken()), BROKEN)]
    {
        let streams = immediate();
        let inner =
            inner_choice.into_iter().fold(ShutdownLayer::new(&streams), ShutdownLayer::ending);
        let (_writer, response) = source(SSE);
        let outer = ShutdownLayer::new(&streams).ending(own_bytes());
        let mut reader = Reader::new(through(outer, get(), through(inner, get(), response)));
        streams.shutdown();
        assert_eq!(reader.read().text(), expected);
    }
}

#[test]
fn nothing_of_ours_goes_into_a_compressed_body() {
    let streams = immediate();
    let (_writer, mut response) = source(SSE);
    response.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    let layer = ShutdownLayer::new(&streams).ending(own_bytes());
    let mut reader = Reader::new(through(layer, get(), response));
    streams.shutdown();
    assert!(reader.read().read().error.is_some() && reader.data.is_empty());
}

#[tokio::test(start_paused = true)]
async fn draining_is_announced_only_where_the_ending_is_the_event() {
    for (request, ending, is_told) in [
        (post(), None, false),
        (get(), Some(BodyEnding::broken()), false),
        (get(), Some(own_bytes()), false),
        (post(), Some(BodyEnding::event()), true),
    ] {
        let streams = manager(GRACE);
        let layer = ShutdownLayer::new(&streams).announce_draining();
        let layer = ending.into_iter().fold(layer, ShutdownLayer::ending);
        let (_writer, mut reader) = open_for(layer, request, SSE);
        streams.shutdown();
        assert_eq!(reader.read().text().contains("draining"), is_told);
    }
}

#[tokio::test(start_paused = true)]
async fn our_events_carry_the_clients_id_until_the_handler_has_sent_one() {
    let resuming = || request("GET", "/", &[("last-event-id", "41")]);
    for (sent, id) in
        [("", Some("41")), ("data: id\n\n", Some("41")), ("id: 42\ndata: x\n\n", None)]
    {
        let streams = manager(GRACE);
        let layer = ShutdownLayer::new(&streams).announce_draining();
        let (writer, mut open) = open_for(layer.clone(), resuming(), SSE);
        writer.send(sent);
        open.read();
        streams.shutdown();
        let (_writer, mut refused) = open_for(layer, resuming(), SSE);
        assert_eq!(refused.read().events()[0].id.as_deref(), Some("41"));
        open.read();
        streams.closed().await;
        let ours = open.read().events().into_iter().filter(|event| !event.name.is_empty());
        assert_eq!(Vec::from_iter(ours.map(|event| event.id)), vec![id.map(String::from); 2]);
    }
}

#[test]
fn the_event_and_the_metadata_say_when_the_server_stays() {
    for stays in [true, false] {
        let root = immediate();
        let scope = root.scope("feed").build();
        let ((_events, mut sse), (_messages, mut grpc)) = (open(&scope, SSE), open(&scope, GRPC));
        grpc.read();
        if stays { &scope } else { &root }.shutdown();
        assert_eq!(sse.read().events()[0].json()["server_stays"].as_bool(), stays.then_some(true));
        assert_eq!(grpc.read().trailer("shutdown-server-stays"), stays.then_some("true"));
    }
}

#[tokio::test(start_paused = true)]
async fn half_an_event_is_broken_off_at_the_flush_timeout() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    writer.send("data: ha");
    reader.read();
    streams.drain();
    sleep(Duration::from_millis(4999)).await;
    assert_eq!((reader.read().error.is_some(), streams.active()), (false, 1));
    sleep(Duration::from_millis(2)).await;
    assert!(reader.was_woken() && reader.read().read().error.is_some());
    assert_eq!((reader.text(), writer.is_dropped(), streams.active()), ("data: ha", true, 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_breaks_only_when_its_last_chunk_is_written() {
    use http_body_util::BodyExt;

    let streams = immediate();
    let (_writer, response) = source(SSE);
    let mut body = through(&streams, post(), response).into_body();
    streams.shutdown();
    let unwritten = body.frame().await.unwrap().unwrap();
    let failure = tokio::spawn(async move { body.frame().await.unwrap().is_err() });
    sleep(Duration::from_secs(1)).await;
    assert!(!failure.is_finished());
    drop(unwritten);
    assert!(tokio::time::timeout(Duration::from_secs(1), failure).await.unwrap().unwrap());
}
