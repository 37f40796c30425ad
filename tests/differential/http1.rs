//! Fixed cases for HTTP/1. Each also checks that its script does what its name says.

use crate::script::Step::{HalfClose, Reset, Wait};
use crate::script::{Step, same, send, under_both};

fn get(path: &str) -> Step {
    send(format!("GET {path} HTTP/1.1\r\n\r\n"))
}

fn post(path: &str, length: usize) -> Step {
    send(format!("POST {path} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n"))
}

fn upgrade(path: &str, protocol: &str) -> Step {
    send(format!(
        "GET {path} HTTP/1.1\r\nconnection: upgrade\r\nupgrade: {protocol}\r\n\
         sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    ))
}

#[tokio::test(start_paused = true)]
async fn pipelined_requests_and_a_half_close() {
    let four = send("GET /ignore/5 HTTP/1.1\r\n\r\n".repeat(4));
    assert_eq!(same(&[four.clone(), Wait(0)]).await.read.matches("ignored").count(), 4);
    assert!(same(&[four, HalfClose]).await.read.contains("ignored"));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_while_its_handler_or_its_stream_waits() {
    for leave in [HalfClose, Reset] {
        let waits = same(&[get("/ignore/1000"), Wait(10), leave.clone()]).await;
        assert!(waits.handlers_said("dropped"));
        let has_read = same(&[post("/read/1000", 2), send("hi"), Wait(10), leave.clone()]).await;
        assert!(has_read.handlers_said("dropped"));
        assert!(same(&[get("/events/0"), Wait(10), leave]).await.handlers_said("events dropped"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_after_a_chunked_form() {
    let form = "--b\r\ncontent-disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n";
    let request = format!(
        "POST /form/15000 HTTP/1.1\r\ncontent-type: multipart/form-data; boundary=b\r\n\
         transfer-encoding: chunked\r\n\r\n{:x}\r\n{form}\r\n0\r\n\r\n",
        form.len(),
    );
    assert!(same(&[send(request), Wait(10), HalfClose]).await.handlers_said("dropped"));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_in_mid_upload() {
    let leave = async |path, how| same(&[post(path, 9), send("half"), Wait(10), how]).await;
    for path in ["/read/50", "/read-late/50"] {
        let outcome = leave(path, HalfClose).await;
        assert!(outcome.handlers_said("read 4, cut") && outcome.handlers_said("answered"));
    }
    assert!(leave("/read/50", Reset).await.handlers_said("read 4, cut"));
    leave("/read-late/50", Reset).await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_not_read() {
    let steps =
        |length| [post("/ignore/5", length), send("x".repeat(length)), Wait(50), get("/read/0")];
    assert!(same(&steps(12_000)).await.read.contains("<0>"), "the connection is kept");
    assert!(!same(&steps(2_000_000)).await.connection.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_that_is_read_after_the_response() {
    let parts = (0..60).flat_map(|_| [send("x".repeat(1000)), Wait(1000)]);
    let steps = Vec::from_iter([post("/accept/0", 60_000)].into_iter().chain(parts));
    assert!(same(&steps).await.handlers_said("read 60000, whole"));
}

#[tokio::test(start_paused = true)]
async fn expect_continue() {
    for (path, is_asked_for) in [("/read/0", true), ("/read-late/20", true), ("/ignore/0", false)] {
        let head =
            format!("POST {path} HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n");
        let outcome = same(&[send(head), Wait(50), send("hi")]).await;
        assert_eq!(outcome.read.starts_with("HTTP/1.1 100"), is_asked_for);
    }
}

#[tokio::test(start_paused = true)]
async fn trailers_each_way() {
    let upload =
        "POST /read/0 HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nsum: 7\r\n\r\n";
    assert!(
        same(&[send(upload)])
            .await
            .handlers
            .iter()
            .any(|(_, line)| line.contains("\"sum\": \"7\""))
    );
    let download = same(&[send("GET /chunks/5 HTTP/1.1\r\nte: trailers\r\n\r\n")]).await;
    assert!(download.read.contains("sum: 7"));
}

#[tokio::test(start_paused = true)]
async fn head_requests_and_http_1_0() {
    for path in ["/large/0", "/events/5", "/chunks/0", "/missing"] {
        for (method, version) in [("HEAD", "1.1"), ("HEAD", "1.0"), ("GET", "1.0")] {
            for headers in ["", "connection: keep-alive\r\n", "connection: close\r\n"] {
                let request = send(format!("{method} {path} HTTP/{version}\r\n{headers}\r\n"));
                assert!(
                    same(&[request, Wait(50), get("/read/0")]).await.read.starts_with("HTTP/1.")
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn panics_and_nonsense() {
    for first in [get("/panic/5"), get("/panic-in-body"), send("NONSENSE\r\n\r\n")] {
        assert_eq!(same(&[first]).await.connection[0].1, "closed");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_and_a_slow_second_head_have_no_time_limit() {
    let steps = [
        get("/read/0"),
        Wait(40_000),
        send("GET /read/0 HT"),
        Wait(40_000),
        send("TP/1.1\r\n\r\n"),
    ];
    assert_eq!(same(&steps).await.read.matches("<0>").count(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_with_early_data() {
    for path in ["/tunnel/0", "/tunnel/20"] {
        assert!(
            same(&[upgrade(path, "echo"), send("early"), HalfClose]).await.read.ends_with("early")
        );
        same(&[upgrade(path, "echo"), Wait(5), send("late"), Wait(50), Reset]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_websocket_and_each_way_in_which_it_ends() {
    // A client's frames have a mask, and these have one of zeros.
    let text =
        |text: &str| send([&[0x81, 0x80 | text.len() as u8, 0, 0, 0, 0], text.as_bytes()].concat());
    let (ping, close) = (send(b"\x89\x80\0\0\0\0"), send(b"\x88\x80\0\0\0\0"));
    for end in [close, text("bye"), send("not a frame"), HalfClose, Reset, Wait(0)] {
        for early in [0, 10] {
            let steps = [
                upgrade("/socket", "websocket"),
                Wait(early),
                text("hello"),
                ping.clone(),
                Wait(10),
                end.clone(),
            ];
            assert!(same(&steps).await.read.contains("\\x81\\x05hello"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_difference_is_that_a_first_request_has_thirty_seconds() {
    let [plain, ours] = under_both(&[send("GET / HT")], 256).await;
    assert_eq!((plain.connection, ours.connection), (vec![], vec![(30_000, "closed".into())]));
}

#[tokio::test(start_paused = true)]
async fn the_other_is_that_a_body_is_flushed_before_it_fails() {
    let [plain, ours] = under_both(&[get("/fail-in-body")], 256).await;
    assert_eq!(ours.read, plain.read + "B\\r\\ndata: two\\n\\n\\r\\n");
    assert_eq!((ours.connection, ours.handlers), (plain.connection, plain.handlers));
}
