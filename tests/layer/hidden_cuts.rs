//! A source that ends by itself, after something that may have been feeding it was cut.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::Request;
use http_body::{Body, Frame};
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::{ShutdownLayer, Verdict};
use tokio::time::sleep;

use crate::harness::*;

/// A response whose handler tracked a stream in a scope below. That scope has stopped, and another
/// task has seen the stream's error.
fn after_a_cut(request: Request<()>, content_type: &str) -> (Writer, Reader) {
    let streams = immediate();
    let feeds = streams.scope("feeds").build();
    let (writer, reader, mut feed) =
        open_after(&streams, request, content_type, || feeds.track(stream::pending::<()>()));
    feeds.shutdown();
    assert!(feed.next().now_or_never().unwrap().unwrap().is_err());
    (writer, reader)
}

#[tokio::test(start_paused = true)]
async fn events_get_the_ending_between_records_and_break_within_one() {
    let (writer, mut reader) = after_a_cut(get(), SSE);
    writer.send("data: one\n\n");
    drop(writer);
    assert!(reader.settle().await.error.is_none());
    assert_eq!(reader.names(), ["", "shutdown"]);

    let (writer, mut reader) = after_a_cut(get(), SSE);
    writer.send("data: o");
    drop(writer);
    assert!(reader.settle().await.error.is_some());
    assert_eq!(reader.text(), "data: o");
}

#[tokio::test(start_paused = true)]
async fn events_that_go_on_outlast_the_flush_timeout() {
    let (writer, mut reader) = after_a_cut(get(), SSE);
    reader.read();
    sleep(Duration::from_secs(3600)).await;
    writer.send("data: one\n\n");
    assert!(!reader.read().ended);
    assert_eq!(reader.names(), [""]);
}

#[tokio::test(start_paused = true)]
async fn a_call_keeps_its_status_only_if_it_has_a_failure_of_its_own() {
    for (messages, status, expected) in [(0, 0, "14"), (1, 0, "14"), (2, 0, "14"), (2, 5, "5")] {
        let (writer, mut reader) = after_a_cut(call("/a.B/C"), GRPC);
        (0..messages).for_each(|_| writer.send(message(b"row")));
        writer.send_status(status);
        assert_eq!(reader.settle().await.trailer("grpc-status"), Some(expected), "{messages}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waited_after_its_one_message_was_cut() {
    let (writer, mut reader) = after_a_cut(call("/a.B/C"), GRPC);
    writer.send(message(b"row"));
    reader.read();
    writer.send_ok_status();
    assert_eq!(reader.settle().await.trailer("grpc-status"), Some("14"));
}

#[tokio::test(start_paused = true)]
async fn an_export_delivers_its_rows_and_breaks_in_place_of_its_trailers() {
    let (writer, mut reader) = after_a_cut(plain_get(), "text/csv");
    writer.send("1,2\n");
    reader.read();
    writer.send_ok_status();
    assert!(reader.settle().await.error.is_some() && reader.trailers.is_none());
    assert_eq!(reader.text(), "1,2\n");
}

#[tokio::test(start_paused = true)]
async fn an_end_during_a_large_close_is_a_cut_before_the_close_has_reached_the_response() {
    let streams = manager(GRACE);
    let mut others = Vec::from_iter((0..5000).map(|_| streams.track(stream::pending::<()>())));
    let (writer, mut reader) = open(&streams, SSE);
    reader.read();
    streams.shutdown();
    others[0].next().await;
    assert!(streams.report().counts().open() > 0);
    drop(writer);
    assert_eq!(reader.read().names(), ["shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn an_end_that_comes_before_the_responses_turn_in_a_spread_is_complete() {
    let streams = ShutdownManager::builder().spread(GRACE).build();
    let _others = Vec::from_iter((0..5000).map(|_| streams.track(stream::pending::<()>())));
    let (writer, mut reader) = open(&streams, SSE);
    reader.read();
    streams.shutdown();
    drop(writer);
    assert!(reader.read().ended && reader.data.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_response_waits_for_the_ending_that_its_handler_chose() {
    let streams = manager(GRACE);
    let _keeps_it_draining = streams.admit().unwrap();
    streams.shutdown();
    let layer = ShutdownLayer::new(&streams).while_draining(|_| Verdict::Refuse);
    let own = || streams.track(stream::pending::<()>()).end_quietly();
    let (writer, mut reader, _own) = open_after(layer, get(), SSE, own);
    writer.send("event: bye\ndata: now\n\n");
    assert_eq!(reader.read().names(), ["bye"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_announces_its_end_after_a_cut_is_not_believed() {
    /// It reads a feed to its end, and then sends one last chunk.
    struct Summary(Option<stream_shutdown::Tracked<stream::Pending<()>>>);

    impl Body for Summary {
        type Data = Bytes;
        type Error = Infallible;

        fn poll_frame(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
        ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
            let Some(feed) = &mut self.0 else { return Poll::Ready(None) };
            ready!(feed.poll_next_unpin(cx));
            self.0 = None;
            Poll::Ready(Some(Ok(Frame::data("so far".into()))))
        }

        fn is_end_stream(&self) -> bool {
            self.0.is_none()
        }
    }

    let streams = immediate();
    let summary = Summary(Some(streams.track(stream::pending())));
    let mut reader = Reader::new(through(&streams, plain_get(), http::Response::new(summary)));
    reader.read();
    streams.shutdown();
    assert!(reader.read_one() && !reader.body.is_end_stream());
    assert!(reader.settle().await.error.is_some());
}
