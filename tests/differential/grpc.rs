//! tonic's own `serve` beside ours.

use std::convert::Infallible;

use fastrand::Rng;
use futures::{StreamExt, stream};
use prost::Message;
use stream_shutdown::ShutdownManager;
use tonic::service::Routes;
use tonic::transport::Server;
use tower::util::MapResponseLayer;
use tower::{ServiceExt, service_fn};

use crate::app::OnDrop;
use crate::frames::{self, END_STREAM};
use crate::pipe::Pipe;
use crate::random::in_pieces;
use crate::script::Step::{Reset, Wait};
use crate::script::{Log, Outcome, Step, play, send};
use crate::ticker::Clock;
use crate::ticker::proto::ticker_server::TickerServer;
use crate::ticker::proto::{Note, TicksRequest};

/// The example's service. It says when each call begins, and when its handler and its body go.
fn routes(log: Log) -> Routes {
    let observed = service_fn(move |request: axum::extract::Request| {
        log.note(format!("called {} {:?}", request.uri(), request.headers()));
        let [handler, body] =
            ["handler", "body"].map(|it| OnDrop(log.clone(), format!("{it} gone")));
        async move {
            let (_handler, response) = (handler, TickerServer::new(Clock).oneshot(request).await?);
            let keep = move |frame| (&body, frame).1;
            Ok::<_, Infallible>(response.map(|it| http_body_util::BodyExt::map_frame(it, keep)))
        }
    });
    axum::Router::new().route_service("/ticker.Ticker/{method}", observed).into()
}

async fn same(steps: &[Step], context: u64) -> Outcome {
    // Otherwise hyper would add the real date.
    let server =
        Server::builder().layer(MapResponseLayer::new(|mut response: http::Response<_>| {
            response.headers_mut().insert("date", "today".parse().unwrap());
            response
        }));
    let incoming = |pipe| stream::iter([Ok::<Pipe, Infallible>(pipe)]).chain(stream::pending());
    let plain =
        async |pipe, log| _ = server.clone().serve_with_incoming(routes(log), incoming(pipe)).await;
    let ours = async |pipe, log| {
        let streams = ShutdownManager::close_immediately();
        _ = stream_shutdown::tonic::serve(incoming(pipe), server.clone(), routes(log), &streams)
            .await;
    };
    let (plain, ours) = (play(steps, 1 << 16, plain).await, play(steps, 1 << 16, ours).await);
    assert_eq!(ours, plain, "case {context}; ours is on the left");
    ours
}

fn call(stream: u32, method: &str, timeout: &str, message: &impl Message, flags: u8) -> Vec<u8> {
    let fields =
        [("content-type", "application/grpc"), ("te", "trailers"), ("grpc-timeout", timeout)];
    let head = frames::request(stream, 0, "POST", &format!("/ticker.Ticker/{method}"), &fields);
    let length = (message.encoded_len() as u32).to_be_bytes();
    [head, frames::data(stream, flags, &[&[0][..], &length, &message.encode_to_vec()].concat())]
        .concat()
}

fn note(delay_ms: u32) -> Note {
    Note { text: "hello".into(), delay_ms }
}

fn ticks(every_ms: u32, bytes: u32) -> TicksRequest {
    TicksRequest { after: 0, every_ms: Some(every_ms), count: Some(3), bytes }
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_call_is_answered_cancelled_or_left() {
    let calls = [
        call(1, "Echo", "1H", &note(0), END_STREAM),
        call(1, "Echo", "1H", &note(507), END_STREAM),
        call(1, "Echo", "21m", &note(507), END_STREAM),
        call(1, "Ticks", "1H", &ticks(0, 10), END_STREAM),
        call(1, "Ticks", "1H", &ticks(507, 10), END_STREAM),
        call(1, "Ticks", "1H", &ticks(7, u32::MAX), END_STREAM),
        call(1, "Chat", "1H", &note(7), 0),
        call(1, "Missing", "1H", &note(0), END_STREAM),
    ];
    for (call, case) in calls.iter().zip(0..) {
        for end in [Wait(0), send(frames::cancel(1)), Reset] {
            let outcome = same(&[send(frames::opening()), send(call), Wait(100), end], case).await;
            assert!(outcome.handlers_said("handler gone"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn random_calls() {
    for seed in 0..200 {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), frames::opening());
        for stream in (1..rng.u32(2..10)).step_by(2) {
            let wait = rng.choice([0, 7, 301]).unwrap();
            bytes.extend(match rng.u8(..3) {
                0 => call(stream, "Echo", "1H", &note(wait), END_STREAM),
                1 => call(stream, "Ticks", "1H", &ticks(wait, rng.u32(..3000)), END_STREAM),
                _ => call(stream, "Chat", "1H", &note(wait), rng.u8(..=END_STREAM)),
            });
        }
        same(&in_pieces(&mut rng, &bytes, frames::opening().len()), seed).await;
    }
}
