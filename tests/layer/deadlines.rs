//! How long a closed response is waited for.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};

use crate::harness::*;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn over_http2(mut request: Request<()>) -> Request<()> {
    *request.version_mut() = Version::HTTP_2;
    request
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_under_way_at_the_close_has_a_moment_to_finish() {
    let streams = immediate();
    let (writer, mut reader) = open_for(&streams, call("/a.B/C"), GRPC);
    reader.read();
    streams.shutdown();
    for _ in 0..2 {
        reader.read();
        sleep(ms(100)).await;
    }
    writer.send(message(b"reply"));
    writer.send_ok_status();
    assert_eq!(reader.read().trailer("grpc-status"), Some("0"));
}

#[tokio::test(start_paused = true)]
async fn a_force_cuts_that_moment_to_half_of_its_own_time_to_flush() {
    let streams = immediate();
    let (_writer, mut reader) = open_for(&streams, call("/a.B/C"), GRPC);
    reader.read();
    let began = Instant::now();
    streams.force();
    assert_eq!(reader.settle().await.trailer("grpc-status"), Some("14"));
    assert!((ms(50)..ms(60)).contains(&began.elapsed()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn unwritten_bytes_stay_counted_for_a_reply_and_only_until_the_flush_timeout_for_a_stream() {
    for (messages, held) in [(1, 1), (2, 0)] {
        let streams = immediate();
        let (writer, mut reader) = open_for(&streams, over_http2(call("/a.B/C")), GRPC);
        // It waits, so that with two messages it is no finished answer.
        reader.read();
        writer.send(message(b"row").repeat(messages));
        writer.send_ok_status();
        let _unwritten = reader.body.frame().await;
        assert!(reader.read().ended);
        streams.shutdown();
        assert_eq!(streams.active(), 1);
        sleep(ms(3_600_000)).await;
        assert_eq!(streams.active(), held, "{messages}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overdue_stream_stays_counted_until_its_source_is_dropped() {
    let streams = immediate();
    let (writer, mut reader) = open_for(&streams, over_http2(get()), SSE);
    writer.send("data: one\n\n");
    let _unwritten = reader.body.frame().await;
    streams.shutdown();
    sleep(ms(3_600_000)).await;
    assert_eq!(streams.active(), 1);
    drop(reader);
    assert_eq!(streams.active(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_ending_that_a_task_has_seen_gets_a_moment_to_arrive_and_an_error_gets_none() {
    for (is_quiet, wait) in [(true, 250), (false, 0)] {
        let streams = immediate();
        let track = || streams.track(stream::pending::<()>());
        let (_writer, mut reader, mut feed) = open_after(&streams, get(), SSE, || match is_quiet {
            true => track().end_quietly().boxed(),
            false => track().map(drop).boxed(),
        });
        let began = Instant::now();
        streams.shutdown();
        feed.next().now_or_never().unwrap();
        assert_eq!(reader.settle().await.names(), ["shutdown"]);
        assert!((ms(wait)..ms(wait + 10)).contains(&began.elapsed()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_has_polled_its_own_ending_has_longer_to_finish() {
    let streams = immediate();
    let scope = streams.clone();
    let feed = stream::once(async move { scope.track(stream::pending()).end_quietly() }).flatten();
    let last = stream::once(async { (sleep(ms(500)).await, "event: bye\ndata: now\n\n").1 });
    let frames = feed.chain(last).map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
    let response = Response::builder().header("content-type", SSE).body(StreamBody::new(frames));
    let mut reader = Reader::new(through(&streams, get(), response.unwrap()));
    reader.read();
    streams.shutdown();
    assert_eq!(reader.settle().await.names(), ["bye"]);
}
