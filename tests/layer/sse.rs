//! How event streams end.

use std::time::Duration;

use serde_json::json;
use stream_shutdown::ShutdownInProgress;
use stream_shutdown::http::ShutdownLayer;
use tokio::time::sleep;

use crate::harness::*;

#[test]
fn a_parked_stream_is_woken_and_ends_with_the_shutdown_event() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    writer.send("id: 1\ndata: one\n\n");
    reader.read();
    assert_eq!(streams.active(), 1);

    streams.shutdown();
    assert!(reader.was_woken());
    assert!(reader.read().ended && reader.error.is_none() && reader.body.is_end_stream());
    let [one, shutdown] = &reader.events()[..] else { panic!("{}", reader.text()) };
    assert_eq!(one.data, "one");
    assert_eq!((&*shutdown.name, shutdown.retry, &shutdown.id), ("shutdown", Some(2500), &None));
    let data =
        json!({"reason": "closed", "scope": "root", "retry_after_ms": 2500, "hand_over": null});
    assert_eq!(shutdown.json(), data);
    assert!(writer.is_dropped());
    assert_eq!(counts(&streams), [0, 0, 1, 0, 0]);
}

#[test]
fn a_chunk_is_not_split_while_there_is_nothing_to_put_in() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    for chunk in ["data: one", "\n\ndata: two\n\ndata: th"] {
        writer.send(chunk);
        assert!(reader.read_one());
        assert_eq!(std::mem::take(&mut reader.data), chunk.as_bytes());
    }
}

#[test]
fn a_source_between_events_is_not_polled_after_the_close() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    reader.read();
    writer.send("data: unread\n\n");
    streams.shutdown();
    assert_eq!(reader.read().names(), ["shutdown"]);
}

#[test]
fn an_event_under_way_is_finished_and_the_next_is_not_begun() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, SSE);
    writer.send("data: one");
    reader.read();
    streams.shutdown();
    assert!(!reader.read().ended);
    assert_eq!(streams.active(), 1);

    writer.send("\n\ndata: two\n\ndata: thr");
    assert!(reader.read().ended);
    assert!(reader.text().starts_with("data: one\n\ndata: two\n\nevent: shutdown\n"));
    assert_eq!(reader.events().len(), 3);
}

#[test]
fn only_lines_that_would_stick_to_our_event_delay_it() {
    let harmless =
        ["", ": ping\n", "retry: 5\n", "other: x\n", "datum: x\r", "\u{feff}", "\u{feff}:\n"];
    let sticky =
        ["data: x\n", "data\n", "id: 7\n", "event: x\r\n", ": pi", "\u{feff}id: 7\n", "\n\u{feff}"];
    for (texts, ends) in [(harmless, true), (sticky, false)] {
        for text in texts {
            let streams = immediate();
            let (writer, mut reader) = open(&streams, SSE);
            writer.send(text);
            reader.read();
            streams.shutdown();
            assert_eq!(reader.read().ended, ends, "{text:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_or_fails_in_time_gets_no_event() {
    let streams = manager(GRACE);
    let (finishing, mut finished) = open(&streams, SSE);
    let (failing, mut failed) = open(&streams, SSE);
    let (_abandoned, dropped) = open(&streams, SSE);
    let shutdown = streams.shutdown();

    finishing.send("data: last\n\n");
    drop((finishing, dropped));
    failing.fail("the database is gone");
    assert!(finished.read().ended);
    assert_eq!(finished.text(), "data: last\n\n");
    assert!(!failed.read_one() && failed.was_woken(), "hyper gets a turn to flush");
    assert_eq!(failed.read().error.as_ref().unwrap().to_string(), "the database is gone");
    assert_eq!(failed.text(), "");
    assert_eq!(shutdown.await.elapsed(), Duration::ZERO);
    assert_eq!(counts(&streams), [2, 1, 0, 0, 0]);
}

#[test]
fn content_types_match_as_they_are_really_sent() {
    let streamed =
        ["TEXT/Event-Stream", "text/event-stream; charset=utf-8", " text/event-stream ;a=b"];
    let ordinary = ["text/event-streams", "text/plain; x=text/event-stream", ""];
    for (types, ends) in [(streamed, true), (ordinary, false)] {
        for content_type in types {
            let streams = immediate();
            let (_writer, mut reader) = open(&streams, content_type);
            streams.shutdown();
            assert_eq!(reader.read().ended, ends, "{content_type}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_compressed_stream_ends_in_an_error_after_a_turn_to_flush() {
    let streams = immediate();
    let (writer, mut response) = source(SSE);
    response.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
    let mut reader = Reader::new(through(&streams, get(), response));
    writer.send([0x1f, 0x8b, b'\n']);
    reader.read();

    streams.shutdown();
    assert!(!reader.read_one() && !reader.ended && reader.was_woken());
    assert!(reader.settle().await.error.as_ref().unwrap().is::<ShutdownInProgress>());
    assert_eq!(reader.data, [0x1f, 0x8b, b'\n']);
}

#[tokio::test(start_paused = true)]
async fn a_compressed_stream_is_not_told_of_draining() {
    let streams = manager(GRACE);
    let (_writer, mut response) = source(SSE);
    response.headers_mut().insert("content-encoding", "br".parse().unwrap());
    let layer = ShutdownLayer::new(&streams).announce_draining();
    let mut reader = Reader::new(through(layer, get(), response));
    streams.shutdown();
    assert_eq!(reader.read().text(), "");
}

#[test]
fn the_identity_coding_is_no_compression() {
    for coding in ["Identity", ""] {
        let streams = immediate();
        let (_writer, mut response) = source(SSE);
        response.headers_mut().insert("content-encoding", coding.parse().unwrap());
        let mut reader = Reader::new(through(&streams, get(), response));
        streams.shutdown();
        assert_eq!(reader.read().names(), ["shutdown"]);
    }
}

#[test]
fn names_and_addresses_stay_text() {
    let hostile = "caf\u{e9}\r\n\nid: 9\ndata: \"forged\"\n\n";
    let streams = immediate().scope(hostile).build();
    streams.hand_over(hostile).unwrap();
    let (_writer, mut reader) = open(&streams, SSE);
    streams.shutdown();
    let [event] = &reader.read().events()[..] else { panic!() };
    assert_eq!(
        (&event.json()["scope"], &event.json()["hand_over"]),
        (&json!(hostile), &json!(hostile))
    );
    assert_eq!(event.id, None);
}

#[tokio::test(start_paused = true)]
async fn draining_is_announced_between_events_and_again_when_shortened() {
    let streams = manager(GRACE);
    let (writer, mut reader) = open(ShutdownLayer::new(&streams).announce_draining(), SSE);
    writer.send("data: one\n");
    reader.read();
    streams.drain();
    assert!(reader.was_woken());
    assert_eq!(reader.read().text(), "data: one\n");

    writer.send("\ndata: t");
    writer.send("wo\n\n");
    reader.read();
    streams.drain_within(Duration::from_millis(1500));
    reader.read();
    sleep(GRACE).await;
    let events = reader.read().events();
    assert_eq!(reader.names(), ["", "draining", "", "draining", "shutdown"]);
    assert_eq!(events[1].json(), json!({"seconds_left": 10.0}));
    assert_eq!(events[2].data, "two");
    assert_eq!(events[3].json(), json!({"seconds_left": 1.5}));
}

#[tokio::test(start_paused = true)]
async fn draining_is_not_announced_unless_asked_or_after_a_resume() {
    let streams = manager(Duration::MAX);
    let (_quiet, mut unasked) = open(&streams, SSE);
    let (_idle, mut told) = open(ShutdownLayer::new(&streams).announce_draining(), SSE);
    let (writer, mut midway) = open(ShutdownLayer::new(&streams).announce_draining(), SSE);
    writer.send("data: one");
    midway.read();
    streams.drain();
    assert_eq!(told.read().events()[0].json(), json!({"seconds_left": null}));
    assert_eq!(unasked.read().text(), "");

    midway.read();
    streams.resume().unwrap();
    writer.send("\n\n");
    assert_eq!(midway.read().text(), "data: one\n\n");
}

#[tokio::test(start_paused = true)]
async fn a_byte_order_mark_does_not_spoil_the_event_after_ours() {
    for size in [1, 2, usize::MAX] {
        let streams = manager(GRACE);
        let (writer, mut reader) = open(ShutdownLayer::new(&streams).announce_draining(), SSE);
        streams.drain();
        "\u{feff}data: \u{feff}one\n\n"
            .as_bytes()
            .chunks(size)
            .for_each(|chunk| writer.send(chunk));
        assert_eq!(reader.read().events()[1].data, "\u{feff}one");
    }
}

#[tokio::test(start_paused = true)]
async fn a_maximum_lifetime_ends_the_stream_with_its_own_reason() {
    let streams = stream_shutdown::ShutdownManager::builder().max_lifetime(GRACE).build();
    let (_writer, mut reader) = open(&streams, SSE);
    sleep(GRACE + Duration::from_secs(1)).await;
    assert_eq!(reader.read().events()[0].json()["reason"], "lifetime_reached");
}

#[test]
fn held_streams_are_listed_under_the_call_that_made_the_layer() {
    let streams = immediate();
    let (layer, line) = (ShutdownLayer::new(&streams), line!());
    let _open = open(layer, SSE);
    let location = streams.report().held()[0].location();
    assert_eq!((location.file(), location.line()), (file!(), line));
}

#[test]
fn bytes_that_are_or_resemble_a_byte_order_mark_pass_unchanged() {
    for start in [&b"\xEF\xBB\xBF"[..], b"\xEF\xBC\x91", b"\xEF\xBB", b"\xEF"] {
        for size in [1, 2, usize::MAX] {
            let (writer, mut reader) =
                open(ShutdownLayer::new(&immediate()).announce_draining(), SSE);
            let body = [start, b"data: one\n\n"].concat();
            body.chunks(size).for_each(|chunk| writer.send(chunk));
            assert_eq!(reader.read().data, body);
        }
    }
}

#[test]
fn events_with_any_successful_status_are_a_stream() {
    let (streams, (_writer, mut response)) = (immediate(), source(SSE));
    *response.status_mut() = http::StatusCode::CREATED;
    let mut reader = Reader::new(through(&streams, get(), response));
    streams.shutdown();
    assert_eq!(reader.read().names(), ["shutdown"]);
}
