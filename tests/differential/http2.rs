//! Fixed cases for HTTP/2.

use crate::app::PATHS;
use crate::frames::*;
use crate::script::Step::{HalfClose, Reset, Wait};
use crate::script::{same, send};

#[tokio::test(start_paused = true)]
async fn every_handler_with_and_without_a_body() {
    for path in PATHS {
        for path in [format!("/{path}/0"), format!("/{path}/5")] {
            for method in ["GET", "HEAD"] {
                same(&[send(opening()), send(request(1, END_STREAM, method, &path, &[]))]).await;
            }
            let head = [opening(), request(1, 0, "POST", &path, &[]), data(1, 0, b"hi")].concat();
            let outcome =
                same(&[send(head), Wait(10), send(headers(1, END_STREAM, &[("sum", "7")]))]).await;
            assert!(outcome.handlers.iter().any(|(_, line)| line.starts_with("called POST")));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_cancels_or_leaves() {
    for leave in [send(cancel(1)), HalfClose, Reset] {
        let open = |flags, path| send([opening(), request(1, flags, "POST", path, &[])].concat());
        let waits = same(&[open(END_STREAM, "/ignore/1000"), Wait(10), leave.clone()]).await;
        assert!(waits.handlers_said("dropped"));
        let streams = same(&[open(END_STREAM, "/events/0"), Wait(10), leave.clone()]).await;
        assert!(streams.handlers_said("events dropped"));
        same(&[open(0, "/accept/0"), send(data(1, 0, b"half")), Wait(10), leave]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_leaves_the_connection_usable() {
    for path in ["/panic/5", "/panic-in-body"] {
        let get = |stream, path| send(request(stream, END_STREAM, "GET", path, &[]));
        let steps = [send(opening()), get(1, path), Wait(50), send(ping()), get(3, "/read/0")];
        assert!(same(&steps).await.read.contains("<0>"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_websocket_by_extended_connect() {
    let fields = [(":protocol", "websocket"), ("sec-websocket-version", "13")];
    let open = send([opening(), request(1, 0, "CONNECT", "/socket", &fields)].concat());
    let steps = [open, Wait(5), send(data(1, 0, b"\x81\x82\0\0\0\0hi")), Wait(5), send(cancel(1))];
    assert!(same(&steps).await.read.contains("\\x81\\x02hi"));
}
