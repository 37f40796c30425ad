//! Telling a call's single reply from a stream, under each server.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use http::{HeaderMap, HeaderName, Version};
use http_body::Frame;
use http_body_util::StreamBody;
use stream_shutdown::ShutdownManager;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport::Server;
use tower::layer::util::Identity;

use crate::client::{Client, LONG, Reply};
use crate::memory::*;

type Frames = BoxStream<'static, Result<Frame<Bytes>, &'static str>>;

const MESSAGE: &[u8] = &[0, 0, 0, 0, 2, 8, 1];
const GRPC: [(&str, &str); 1] = [("content-type", "application/grpc")];

/// A letter for each frame: a message, its halves, two at once, trailers, an error, and a wait for ever.
fn frames(script: &'static str) -> Frames {
    let ok = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
    let frames = stream::iter(script.chars()).then(move |letter| {
        let ok = ok.clone();
        async move {
            match letter {
                'M' => Ok(Frame::data(MESSAGE.into())),
                '2' => Ok(Frame::data(MESSAGE.repeat(2).into())),
                '<' => Ok(Frame::data(MESSAGE[..6].into())),
                '>' => Ok(Frame::data(MESSAGE[6..].into())),
                'T' => Ok(Frame::trailers(ok)),
                'E' => Err("the handler failed"),
                _ => future::pending().await,
            }
        }
    });
    frames.boxed()
}

#[derive(Clone, Copy, Debug)]
enum Under {
    Axum,
    Tonic,
    TonicWithALayer,
}

const SERVERS: [Under; 3] = [Under::Axum, Under::Tonic, Under::TonicWithALayer];

fn serve(
    under: Under,
    streams: &ShutdownManager,
    body: impl Fn() -> Frames + Clone + Send + Sync + 'static,
) -> Memory {
    let handler = move || future::ready((GRPC, Body::new(StreamBody::new(body()))));
    let app = Router::new().route("/a.Service/Method", post(handler));
    let layered = Server::builder().layer(Identity::new());
    match under {
        Under::Axum => Memory::http(app, streams),
        Under::Tonic => Memory::start(|pipes| {
            stream_shutdown::tonic::serve(pipes, Server::builder(), Routes::from(app), streams)
        }),
        Under::TonicWithALayer => Memory::start(|pipes| {
            stream_shutdown::tonic::serve(pipes, layered, app.into(), streams)
        }),
    }
}

async fn call(server: &Memory) -> hyper::Result<Reply> {
    let mut client = Client::over(server.connect(1 << 16), Version::HTTP_2).await;
    client.try_send("POST", "/a.Service/Method", &GRPC, "").await
}

/// How many messages came, and the status.
async fn outcome(mut reply: Reply) -> (usize, Option<String>) {
    reply.read_to_end().await.unwrap();
    let count = reply.data.len() / MESSAGE.len();
    assert_eq!(reply.data, MESSAGE.repeat(count));
    (count, reply.trailers.map(|trailers| trailers["grpc-status"].to_str().unwrap().into()))
}

#[tokio::test(start_paused = true)]
async fn every_frame_arrives_in_order_and_only_an_open_stream_is_ended() {
    let cases = [
        ("MT", 1, Some("0")),
        ("<>T", 1, Some("0")),
        ("MMMT", 3, Some("0")),
        ("T", 0, Some("0")),
        ("M", 1, None),
        ("", 0, None),
        (".", 0, Some("14")),
        ("M.", 1, Some("14")),
        ("MM.", 2, Some("14")),
    ];
    for under in SERVERS {
        for (script, messages, status) in cases {
            let streams = policy(0, 500);
            let server = serve(under, &streams, move || frames(script));
            let reply = call(&server).await.unwrap();
            sleep(ms(10)).await;
            let closed = streams.shutdown().await.counts().closed();
            let expected = (messages, status.map(String::from));
            assert_eq!(outcome(reply).await, expected, "{script:?} under {under:?}");
            assert_eq!(closed, u64::from(script.ends_with('.')), "{script:?} under {under:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_at_once_does_not_look_complete() {
    for under in SERVERS {
        for script in ["E", "ME"] {
            let streams = policy(0, 500);
            let server = serve(under, &streams, move || frames(script));
            let whole = async { call(&server).await?.read_to_end().await };
            assert!(whole.await.is_err(), "{script:?} under {under:?}");
            assert_about(time(streams.released()).await, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_its_handler_tracks_counts_too_and_keeps_its_ending() {
    for under in SERVERS {
        for (script, messages) in [(".", 1), ("M.", 2), ("MM.", 3)] {
            let streams = ShutdownManager::with_grace_period(Duration::ZERO);
            let scope = streams.clone();
            let server = serve(under, &streams, move || {
                scope.track(frames(script)).end_with(|_| Ok(Frame::data(MESSAGE.into()))).boxed()
            });
            let reply = call(&server).await.unwrap();
            sleep(ms(10)).await;
            assert_eq!(streams.shutdown().await.counts().closed(), 2, "{script:?} {under:?}");
            assert_eq!(outcome(reply).await, (messages, None), "{script:?} under {under:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_keeps_a_drain_open_until_its_client_has_read_it() {
    for under in SERVERS {
        let streams = ShutdownManager::with_grace_period(LONG);
        let server = serve(under, &streams, || {
            let mut message = vec![0; 5 + (8 << 20)];
            message[1..5].copy_from_slice(&(8_u32 << 20).to_be_bytes());
            stream::iter([Ok(Frame::data(message.into()))]).chain(frames("T")).boxed()
        });
        let mut reply = call(&server).await.unwrap();
        streams.drain();
        sleep(ms(10_000)).await;
        assert_eq!(streams.report().counts().open(), 1, "{under:?}");
        reply.read_to_end().await.unwrap();
        assert_eq!(reply.data.len(), 5 + (8 << 20));
        assert_about(time(streams.released()).await, 0);
    }
}
