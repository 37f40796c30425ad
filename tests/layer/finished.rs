//! A body that ends without waiting is whole, in every format, up to a bound.

use std::convert::Infallible;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{BoxError, ShutdownManager};

use crate::harness::*;

type Frames = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

const NDJSON: &str = "application/x-ndjson";
const CONNECT: &str = "application/connect+proto";
const GRPC_WEB: &str = "application/grpc-web";

fn record(content_type: &str, size: usize) -> Vec<u8> {
    match content_type {
        SSE => format!("data: {}\n\n", "x".repeat(size)).into(),
        NDJSON => format!("\"{}\"\n", "x".repeat(size)).into(),
        _ => message(&vec![7; size]),
    }
}

fn exchange(
    content_type: &str,
    chunks: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> (Request<()>, Response<Frames>) {
    let frames = chunks.map(|chunk| Ok(Frame::data(chunk.into()))).boxed();
    let response = Response::builder().header("content-type", content_type);
    let is_call = content_type != SSE && content_type != NDJSON;
    let headers = [("content-type", if is_call { content_type } else { "application/json" })];
    (request("POST", "/a.B/C", &headers), response.body(StreamBody::new(frames)).unwrap())
}

fn layer(streams: &ShutdownManager) -> ShutdownLayer {
    ShutdownLayer::new(streams).treat_as_stream(NDJSON)
}

/// The body, or its error, of a response that is closed just before or just after its head is made.
async fn closed(
    content_type: &str,
    is_before_the_head: bool,
    chunks: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> Result<Bytes, BoxError> {
    let (streams, (request, response)) = (immediate(), exchange(content_type, chunks));
    is_before_the_head.then(|| streams.shutdown());
    let reader = answer(layer(&streams), request, response).await;
    streams.shutdown();
    let is_refused = reader.head.status == 503 || reader.header("grpc-status").is_some();
    let body = reader.body.collect().await?;
    if is_refused || body.trailers().is_some() {
        Err("unavailable".into())
    } else {
        Ok(body.to_bytes())
    }
}

#[tokio::test(start_paused = true)]
async fn every_format_is_whole_whenever_the_close_comes_and_however_its_source_yields() {
    for content_type in [SSE, NDJSON, GRPC, GRPC_WEB, CONNECT] {
        for (is_before_the_head, count) in
            [false, true].map(|it| [0, 1, 2, 1000].map(|n| (it, n))).concat()
        {
            let records = vec![record(content_type, 100); count];
            let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
            records.iter().for_each(|record| sender.send(record.clone()).unwrap());
            drop(sender);
            // The second yields every few items, and the third whenever its task's budget is spent.
            let sources = [
                stream::iter(records.clone()).boxed(),
                tokio_stream::iter(records.clone()).boxed(),
                tokio_stream::wrappers::UnboundedReceiverStream::new(receiver).boxed(),
            ];
            for (source, number) in sources.into_iter().zip(1..) {
                let body = closed(content_type, is_before_the_head, source).await.ok();
                let case = format!("{content_type} {is_before_the_head} {count}, source {number}");
                assert!(body.is_some_and(|body| body == records.concat()), "{case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_always_ready_is_ended_within_the_bounds() {
    for content_type in [SSE, NDJSON, GRPC] {
        for (is_before_the_head, size) in [(false, 0), (false, 100_000), (true, 0), (true, 100_000)]
        {
            let (tell, polls) = std::sync::mpsc::channel();
            let flood =
                stream::repeat(record(content_type, size)).inspect(move |_| tell.send(()).unwrap());
            assert!(closed(content_type, is_before_the_head, flood).await.is_err());
            let expected = if size == 0 { 4097..=4097 } else { 11..=12 };
            assert!(expected.contains(&polls.iter().count()), "{content_type} {size}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_reply_may_be_larger_than_that() {
    let reply = message(&vec![7; 3 << 20]);
    let chunks = Vec::from_iter(reply.chunks(1 << 14).map(<[u8]>::to_vec));
    assert!(closed(GRPC, true, stream::iter(chunks)).await.unwrap() == reply);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_has_the_codec_of_its_call() {
    for (asked, answered) in [
        ("application/grpc", "application/grpc"),
        ("application/grpc+json", "application/grpc+json"),
        ("Application/GRPC+JSON; charset=utf-8", "application/grpc+json"),
        ("application/grpc-web", "application/grpc-web+proto"),
        ("application/grpc-web+json", "application/grpc-web+json"),
        ("application/connect+json", "application/connect+json"),
        ("application/connect+flatbuffers", "application/connect+flatbuffers"),
    ] {
        let (streams, (request, response)) = (immediate(), exchange(asked, stream::pending()));
        streams.shutdown();
        assert_eq!(
            answer(&streams, request, response).await.header("content-type"),
            Some(answered)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_body_is_compressed_is_a_stream_that_can_only_break() {
    for content_type in [GRPC_WEB, CONNECT] {
        let (streams, (writer, mut response)) = (immediate(), source(content_type));
        response.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
        let request = request("POST", "/a.B/C", &[("content-type", content_type)]);
        let mut reader = Reader::new(through(&streams, request, response));
        writer.send("opaque");
        reader.settle().await;
        streams.shutdown();
        assert!(reader.settle().await.error.is_some() && writer.is_dropped());
        assert_eq!(reader.text(), "opaque");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_browser_or_a_client_with_no_name_is_taken_for_an_event_source() {
    for (agent, ends_cleanly) in [
        ("Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0", true),
        ("mozilla/5.0", true),
        ("", true),
        ("node", false),
        ("Go-http-client/1.1", false),
    ] {
        let (streams, mut request) = (immediate(), get());
        request.headers_mut().insert("user-agent", agent.parse().unwrap());
        let (_writer, mut reader) = open_for(&streams, request, SSE);
        streams.shutdown();
        assert_eq!(reader.settle().await.error.is_none(), ends_cleanly, "{agent}");
    }
}
