//! Handlers that say what they see. A number in the path is how long they wait.

use std::convert::Infallible;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Multipart, Path, Request, State, WebSocketUpgrade};
use axum::middleware::{self, Next};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::any;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use tokio::time::sleep;

use crate::script::{Log, ms};

/// These take any body, and give a response that does not fail.
pub const PATHS: [&str; 9] =
    ["ignore", "read", "read-late", "read-part", "accept", "events", "chunks", "large", "panic"];

pub fn app(log: Log) -> Router {
    Router::new()
        .route("/ignore/{wait}", any(ignore))
        .route("/read/{wait}", any(read))
        .route("/read-late/{wait}", any(read_late))
        .route("/read-part/{wait}", any(read_part))
        .route("/accept/{wait}", any(accept))
        .route("/events/{wait}", any(events))
        .route("/chunks/{wait}", any(chunks))
        .route("/large/{wait}", any(async |wait| (pause(wait).await, "x".repeat(40_000)).1))
        .route("/panic/{wait}", any(async |wait| (pause(wait).await, panic::<()>()).1))
        .route("/form/{wait}", any(form))
        .route("/panic-in-body", any(async || body_that(panic)))
        .route("/fail-in-body", any(async || body_that(|| Err("it failed"))))
        .route("/tunnel/{wait}", any(tunnel))
        .route("/socket", any(socket))
        .layer(middleware::from_fn_with_state(log.clone(), observe))
        .with_state(log)
}

pub struct OnDrop(pub Log, pub String);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.note(&*self.1);
    }
}

async fn observe(State(log): State<Log>, request: Request, next: Next) -> Response {
    log.note(format!("called {} {} {:?}", request.method(), request.uri(), request.headers()));
    let mut end = OnDrop(log, "dropped".into());
    let mut response = next.run(request).await;
    end.1 = "answered".into();
    // Otherwise hyper would add the real date, which HTTP/2 compresses beyond recognition.
    response.headers_mut().insert("date", HeaderValue::from_static("today"));
    response
}

/// Unlike `panic!`, this prints nothing.
fn panic<T>() -> T {
    std::panic::resume_unwind(Box::new(()))
}

async fn pause(Path(wait): Path<u64>) {
    if wait > 0 {
        sleep(ms(wait)).await;
    }
}

async fn drain(log: &Log, mut body: Body) -> String {
    log.note(format!("a body of {:?}", body.size_hint().exact()));
    let (mut length, mut end) = (0, "whole".to_owned());
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        match frame.map(Frame::into_data) {
            Ok(Ok(data)) => length += data.len(),
            Ok(Err(trailers)) => end = format!("{trailers:?}"),
            Err(error) => {
                log.note(format!(
                    "{error}, from {:?}",
                    std::error::Error::source(&error).map(|it| it.to_string())
                ));
                end = "cut".into();
                break;
            }
        }
    }
    log.note(format!("read {length}, {end}"));
    format!("<{length}>")
}

async fn ignore(wait: Path<u64>, _: Body) -> &'static str {
    pause(wait).await;
    "ignored"
}

async fn read(State(log): State<Log>, wait: Path<u64>, body: Body) -> String {
    let text = drain(&log, body).await;
    pause(wait).await;
    text
}

async fn read_late(State(log): State<Log>, wait: Path<u64>, body: Body) -> String {
    pause(wait).await;
    drain(&log, body).await
}

async fn read_part(wait: Path<u64>, mut body: Body) -> String {
    let has_part = matches!(body.frame().await, Some(Ok(_)));
    drop(body);
    pause(wait).await;
    has_part.to_string()
}

async fn accept(State(log): State<Log>, wait: Path<u64>, body: Body) -> StatusCode {
    tokio::spawn(async move { (pause(wait).await, drain(&log, body).await) });
    StatusCode::ACCEPTED
}

async fn form(wait: Path<u64>, mut form: Multipart) {
    while let Some(field) = form.next_field().await.unwrap() {
        field.bytes().await.unwrap();
    }
    pause(wait).await;
}

/// With no wait it is endless, and silent after its events.
async fn events(State(log): State<Log>, Path(wait): Path<u64>) -> impl IntoResponse {
    Sse::new(async_stream::stream! {
        let _end = OnDrop(log, "events dropped".into());
        for id in 1..=3 {
            yield Ok::<_, Infallible>(Event::default().data(id.to_string().repeat(200)));
            pause(Path(wait)).await;
        }
        if wait == 0 {
            std::future::pending::<()>().await;
        }
    })
}

async fn chunks(Path(wait): Path<u64>) -> impl IntoResponse {
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())]);
    let frames =
        [Frame::data(Bytes::from("one")), Frame::data("two".into()), Frame::trailers(trailers)];
    let frames = stream::iter(frames)
        .then(move |it| async move { Ok::<_, Infallible>((pause(Path(wait)).await, it).1) });
    ([("trailer", "sum")], Body::new(StreamBody::new(frames)))
}

/// An event, a moment later another, and at once whatever `last` does.
fn body_that(last: fn() -> Result<&'static str, &'static str>) -> impl IntoResponse {
    let body = async_stream::stream! {
        yield Ok("data: one\n\n");
        sleep(ms(10)).await;
        yield Ok("data: two\n\n");
        yield last();
    };
    ([("content-type", "text/event-stream")], Body::from_stream(body))
}

async fn tunnel(State(log): State<Log>, wait: Path<u64>, request: Request) -> impl IntoResponse {
    pause(wait).await;
    let is_connect = request.method() == "CONNECT";
    tokio::spawn(async move {
        let Ok(upgraded) = hyper::upgrade::on(request).await else { return log.note("no upgrade") };
        let (mut from, mut to) = tokio::io::split(TokioIo::new(upgraded));
        log.note(format!("echoed {:?}", tokio::io::copy(&mut from, &mut to).await.ok()));
    });
    let status = if is_connect { StatusCode::OK } else { StatusCode::SWITCHING_PROTOCOLS };
    (status, [("upgrade", "echo"), ("connection", "upgrade")])
}

async fn socket(State(log): State<Log>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        while let Some(message) = socket.recv().await {
            log.note(format!("got {message:?}"));
            match message {
                Ok(message) if message.to_text().ok() != Some("bye") => {
                    log.note(format!("sent {:?}", socket.send(message).await));
                }
                _ => break,
            }
        }
        log.note("the socket ended");
    })
}
