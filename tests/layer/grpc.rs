//! How gRPC calls end.

use std::time::Duration;

use stream_shutdown::ShutdownManager;

use crate::harness::*;

const SERVING: [u8; 7] = [0, 0, 0, 0, 2, 8, 1];
const NOT_SERVING: [u8; 7] = [0, 0, 0, 0, 2, 8, 2];

fn watch(streams: &ShutdownManager) -> (Writer, Reader) {
    let (writer, response) = source(GRPC);
    let mut reader = Reader::new(through(streams, call("/grpc.health.v1.Health/Watch"), response));
    writer.send(SERVING);
    reader.read();
    (writer, reader)
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_with_unavailable_after_its_messages() {
    let streams = immediate();
    streams.hand_over("b.example:443").unwrap();
    let (writer, mut reader) = open(&streams, GRPC);
    writer.send(message(b"one"));
    reader.settle().await;

    streams.shutdown();
    assert!(reader.was_woken() && reader.read().ended);
    assert_eq!(reader.data, message(b"one"));
    assert_eq!(reader.trailer("grpc-status"), Some("14"));
    assert_eq!(reader.trailer("grpc-message"), Some("shutdown in progress"));
    assert_eq!(reader.trailer("grpc-retry-pushback-ms"), Some("2500"));
    assert_eq!(reader.trailer("shutdown-reason"), Some("closed"));
    assert_eq!(reader.trailer("shutdown-scope"), Some("root"));
    assert_eq!(reader.trailer("shutdown-hand-over"), Some("b.example:443"));
    assert_eq!(counts(&streams), [0, 0, 1, 0, 0]);
}

#[test]
fn a_unary_reply_is_never_replaced() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, GRPC);
    streams.shutdown();
    let reply = message(&[7; 300]);
    reply.chunks(3).for_each(|chunk| writer.send(chunk));
    writer.send_ok_status();
    assert_eq!(reader.read().trailer("grpc-status"), Some("0"));
    assert_eq!(reader.data, reply);
    assert_eq!(streams.active(), 0);
}

#[test]
fn a_call_that_has_waited_is_a_stream_from_its_second_message() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, GRPC);
    reader.read();
    streams.shutdown();
    (0..10).for_each(|_| writer.send(message(b"")));
    assert_eq!(reader.read().trailer("grpc-status"), Some("14"));
    assert_eq!(reader.data, message(b"").repeat(2));
    assert_eq!(counts(&streams), [0, 0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_call_closed_in_mid_message_is_held_until_the_message_is_whole() {
    let streams = immediate();
    let (writer, mut reader) = open(&streams, GRPC);
    let whole = message(b"one");
    writer.send(&whole[..6]);
    streams.shutdown();
    assert!(!reader.settle().await.ended);
    assert_eq!(streams.active(), 1);

    writer.send([&whole[6..], &whole[..2]].concat());
    assert_eq!(reader.read().trailer("grpc-status"), Some("14"));
    assert_eq!((&reader.data, streams.active()), (&whole, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_once_whether_or_not_it_became_a_stream() {
    let streams = manager(GRACE);
    let (unary, mut unary_reader) = open(&streams, GRPC);
    let (streaming, mut streaming_reader) = open(&streams, GRPC);
    streams.shutdown();
    streaming_reader.read();
    assert_eq!(streams.active(), 2);

    for writer in [&unary, &streaming] {
        writer.send(message(b"one"));
        writer.send_ok_status();
    }
    for reader in [&mut unary_reader, &mut streaming_reader] {
        assert_eq!(reader.read().trailer("grpc-status"), Some("0"));
    }
    assert_eq!(counts(&streams), [2, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn content_types_match_as_they_are_really_sent() {
    let streamed = ["application/grpc+proto", "Application/GRPC", "application/grpc+json; a=b"];
    let ordinary = ["application/grpc-web", "application/grpc-web+proto", "application/grpcx"];
    for (types, ends) in [(streamed, true), (ordinary, false)] {
        for content_type in types {
            let streams = immediate();
            let (_writer, mut reader) = open(&streams, content_type);
            streams.shutdown();
            assert_eq!(reader.settle().await.ended, ends, "{content_type}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_added_to_a_status_in_the_headers_or_to_a_compressed_body() {
    for (name, value) in [("grpc-status", "5"), ("content-encoding", "gzip")] {
        let streams = immediate();
        let (_writer, mut response) = source(GRPC);
        response.headers_mut().insert(name, value.parse().unwrap());
        let mut reader = Reader::new(through(&streams, get(), response));
        streams.shutdown();
        assert!(reader.settle().await.trailers.is_none(), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn names_and_addresses_are_percent_encoded_and_bounded() {
    let streams =
        immediate().scope("n".repeat(100_000)).retry_after(Duration::MAX..=Duration::MAX).build();
    streams.hand_over(" caf\u{e9}\r\ngrpc-status: 0%").unwrap();
    let (_writer, mut reader) = open(&streams, GRPC);
    streams.shutdown();
    let encoded = "%20caf%C3%A9%0D%0Agrpc-status:%200%25";
    assert_eq!(reader.settle().await.trailer("shutdown-hand-over"), Some(encoded));
    assert_eq!(reader.trailer("shutdown-scope").unwrap().len(), 256);
    assert_eq!(reader.trailer("grpc-retry-pushback-ms"), Some("2147483647"));
}

#[tokio::test(start_paused = true)]
async fn a_maximum_lifetime_says_so() {
    let streams = ShutdownManager::builder().max_lifetime(GRACE).build();
    let (_writer, mut reader) = open(&streams, GRPC);
    reader.settle().await;
    tokio::time::sleep(2 * GRACE).await;
    let message = reader.read().trailer("grpc-message");
    assert_eq!(message, Some("the stream reached its maximum lifetime"));
}

#[tokio::test(start_paused = true)]
async fn a_watch_does_not_delay_shutdown_and_hears_not_serving_last() {
    let streams = manager(GRACE);
    let (_writer, mut reader) = watch(&streams);
    assert_eq!(streams.shutdown().await.elapsed(), Duration::ZERO);
    assert!(reader.was_woken());
    assert_eq!(reader.read().data, [SERVING, NOT_SERVING].concat());
    assert_eq!(reader.trailer("grpc-status"), Some("14"));
    assert_eq!(reader.trailer("shutdown-reason"), Some("closed"));
}

#[test]
fn a_watch_outlives_a_drain_and_does_not_hear_not_serving_twice() {
    let streams = immediate();
    let (writer, mut reader) = watch(&streams);
    streams.drain();
    writer.send(NOT_SERVING);
    assert!(!reader.read().ended);

    streams.shutdown();
    assert!(reader.read().ended);
    assert_eq!(reader.data, [SERVING, NOT_SERVING].concat());
}

#[test]
fn a_watch_hears_of_force() {
    let streams = manager(GRACE);
    let (_writer, mut reader) = watch(&streams);
    streams.force();
    assert_eq!(reader.read().trailer("shutdown-reason"), Some("forced"));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_waits_only_for_its_tasks_budget_is_not_taken_for_a_stream() {
    use futures::StreamExt;
    use http_body::Frame;
    use http_body_util::{BodyExt, StreamBody};

    for closes_before_the_head in [false, true] {
        let streams = immediate();
        let frames = futures::stream::iter([message(b"reply")]).then(async |reply| {
            tokio::task::coop::consume_budget().await;
            Ok::<_, std::io::Error>(Frame::data(bytes::Bytes::from(reply)))
        });
        let response = http::Response::builder().header("content-type", GRPC);
        let response = response.body(StreamBody::new(frames)).unwrap();
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        if closes_before_the_head {
            streams.shutdown();
        }
        let reader = answer(&streams, call("/shop.Orders/Get"), response).await;
        streams.shutdown();
        let reply = reader.body.collect().await.unwrap();
        assert!(reply.trailers().is_none());
        assert_eq!(reply.to_bytes(), message(b"reply"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_may_keep_a_close_waiting_for_a_quarter_of_a_second() {
    for (delay, status) in [(240, "0"), (260, "14")] {
        let streams = immediate();
        let (writer, mut reader) = open(&streams, GRPC);
        streams.shutdown();
        let reply = async {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            writer.send(message(b"one"));
            writer.send_ok_status();
        };
        let (reader, ()) = tokio::join!(reader.settle(), reply);
        assert_eq!(reader.trailer("grpc-status"), Some(status));
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_begins_while_streams_are_being_closed_lasts_until_the_end() {
    let streams = ShutdownManager::builder().spread(GRACE).build();
    let idle = |_| streams.track(futures::stream::pending::<()>());
    let _others = Vec::from_iter((0..5000).map(idle));
    streams.shutdown();
    let (_writer, mut reader) = watch(&streams);
    assert!(!reader.settle().await.ended);
    streams.closed().await;
    assert_eq!(reader.settle().await.trailer("grpc-status"), Some("14"));
}
