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
            let expected = if size == 0 { 4097..=4097 } else { 12..=13 };
            assert!(expected.contains(&polls.iter().count()), "{content_type} {size}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_records_may_be_of_any_size() {
    for content_type in [SSE, NDJSON, GRPC, GRPC_WEB, CONNECT] {
        for sizes in [&[1_100_000][..], &[10, 3 << 20, 10], &[1 << 20; 3]] {
            let whole = sizes.iter().map(|&size| record(content_type, size)).collect::<Vec<_>>();
            for (is_before_the_head, chunk) in [(true, 1 << 24), (true, 200), (false, 1 << 14)] {
                let chunks = whole.iter().flat_map(|it| it.chunks(chunk)).map(<[u8]>::to_vec);
                let source = stream::iter(Vec::from_iter(chunks));
                let body = closed(content_type, is_before_the_head, source).await.ok();
                assert!(body.is_some_and(|it| it == whole.concat()), "{content_type} {sizes:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_has_yielded_before_the_close_is_still_a_finished_answer() {
    let records = vec![record(SSE, 100); 900];
    let yields = async |record| (tokio::task::yield_now().await, record).1;
    let sources = [
        tokio_stream::iter(records.clone()).boxed(),
        stream::iter(records.clone()).then(yields).boxed(),
    ];
    for source in sources {
        let (streams, (request, response)) = (immediate(), exchange(SSE, source));
        let mut body = answer(&streams, request, response).await.body;
        for _ in 0..100 {
            body.frame().await.unwrap().unwrap();
        }
        streams.shutdown();
        assert!(body.collect().await.unwrap().to_bytes() == records[100..].concat());
        assert_eq!(counts(&streams), [1, 0, 0, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_close_one_frame_is_read_before_the_head_and_it_is_sent() {
    let (tell, polls) = std::sync::mpsc::channel();
    let three = stream::repeat(record(SSE, 1)).take(3).inspect(move |_| tell.send(()).unwrap());
    let (streams, (request, response)) =
        (immediate(), exchange(SSE, three.chain(stream::pending())));
    streams.shutdown();
    let mut reader = answer(&streams, request, response).await;
    assert_eq!((reader.head.status.as_u16(), polls.try_iter().count()), (200, 1));
    assert!(reader.settle().await.error.is_some());
    assert_eq!(reader.events().len(), 3);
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
async fn only_a_browser_is_taken_for_an_event_source() {
    for (agent, ends_cleanly) in [
        ("Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0", true),
        ("mozilla/5.0", true),
        ("", false),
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
