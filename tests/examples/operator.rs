//! The operator's switch, as a process.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::client::*;
use crate::process::{Process, TOKEN, command};

async fn admin(port: SocketAddr, method: &str, path: &str, body: &str) -> (u16, String) {
    let headers = [("authorization", &*format!("bearer  {TOKEN}"))];
    send(port, method, &format!("/admin/{path}"), &headers, body.to_owned()).await.text().await
}

async fn status(port: SocketAddr) -> Value {
    serde_json::from_str(&admin(port, "GET", "status", "").await.1).unwrap()
}

/// An ending is recorded just after its stream is released, so the stage may have moved on first.
async fn until_metrics_have(port: SocketAddr, line: &str) {
    let scrape = async || get(port, "/metrics").await.text().await.1;
    eventually(async || scrape().await.lines().any(|it| it == line)).await;
}

/// Also returns the address of its admin port.
async fn start(flags: &str) -> (Process, SocketAddr) {
    let mut server =
        Process::start("operator", &format!("--listen-admin 127.0.0.1:0 {flags}")).await;
    let port = server.next_address().await;
    (server, port)
}

#[tokio::test]
async fn it_does_not_start_without_a_token() {
    for token in [None, Some(""), Some(" \n"), Some("two words")] {
        let mut command = command("operator");
        command.env_remove("OPERATOR_TOKEN").envs(token.map(|token| ("OPERATOR_TOKEN", token)));
        let output = soon(command.args(["--listen", "127.0.0.1:0"]).output()).await.unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8(output.stderr).unwrap().contains("OPERATOR_TOKEN"));
    }
}

#[tokio::test]
async fn a_wrong_token_changes_nothing() {
    let (_server, port) = start("").await;
    let wrong =
        [format!("Bearer {TOKEN}x"), format!("Basic {TOKEN}"), TOKEN.into(), "Bearer ".into()];
    for (method, path) in
        [("GET", "/admin/status"), ("POST", "/admin/drain"), ("POST", "/admin/resume")]
    {
        assert_eq!(send(port, method, path, &[], "").await.status(), 401);
        for credentials in &wrong {
            let reply = send(port, method, path, &[("authorization", credentials)], "").await;
            assert_eq!(reply.status(), 401, "{credentials}");
        }
    }
    assert_eq!(status(port).await["stage"], "running");
}

#[tokio::test]
async fn a_bad_body_names_its_cause_and_changes_nothing() {
    let (server, port) = start("").await;
    let long_address = json!({"hand_over": "x".repeat(2000)}).to_string();
    for (body, expected, cause) in [
        ("{", 400, "EOF"),
        (r#"{"grace": "long"}"#, 400, "grace"),
        (r#"{"grace": -1, "hand_over": "b"}"#, 400, "grace"),
        (r#"{"grase": 1}"#, 400, "grase"),
        (&long_address, 400, "1024 bytes"),
        (&" ".repeat(5000), 413, "length limit"),
    ] {
        let (status, text) = admin(port, "POST", "drain", body).await;
        assert!(status == expected && text.contains(cause), "{body}: {status} {text}");
    }
    assert_eq!(status(port).await["stage"], "running");
    admin(port, "POST", "drain", "\r\n").await;
    assert_eq!(
        subscribe(server.address, "/events").await.events().await[0].json()["hand_over"],
        json!(null)
    );
}

#[tokio::test]
async fn a_drain_hands_over_and_a_resume_reopens() {
    let (mut server, port) = start("").await;
    let subscription = subscribe(server.address, "/events").await;
    let export = get(server.address, "/export").await;
    let order = r#"{"grace": 600, "hand_over": "https://b.example"}"#;
    let (_, answer) = admin(port, "POST", "drain", order).await;
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["stage"], "draining");
    assert!(answer["seconds_left"].as_f64().unwrap() > 500.0);
    assert_eq!(answer["scopes"]["subscriptions"]["closed"], 1);

    let ending = subscription.events().await.pop().unwrap().json();
    assert_eq!(
        (&ending["scope"], &ending["hand_over"]),
        (&json!("subscriptions"), &json!("https://b.example"))
    );
    assert_eq!(get(server.address, "/readyz").await.status(), 503);
    assert_eq!(get(server.address, "/healthz").await.status(), 200);
    assert!(export.events().await.iter().map(|event| &*event.name).eq([""; 20]));
    eventually(async || status(port).await["stage"] == "drained").await;

    for line in [
        r#"stream_shutdown_endings_total{scope="subscriptions",reason="closed"} 1"#,
        r#"stream_shutdown_endings_total{scope="exports",reason="finished"} 1"#,
        r#"stream_shutdown_open_streams{scope="exports"} 0"#,
    ] {
        until_metrics_have(port, line).await;
    }

    assert_eq!(admin(port, "POST", "resume", "").await.0, 200);
    assert_eq!(get(server.address, "/readyz").await.status(), 200);
    let subscription = subscribe(server.address, "/events").await;
    server.signal("TERM").await;
    assert_eq!(subscription.events().await.pop().unwrap().json()["reason"], "closed");
    let exit = server.exit().await;
    assert!(exit.code == Some(0) && exit.report.contains("1 closed"), "{}", exit.report);
}

#[tokio::test]
async fn a_shutdown_cannot_be_resumed_and_a_ctrl_c_hurries_it() {
    let (mut server, port) = start("--ready-delay 600").await;
    server.signal("TERM").await;
    eventually(async || status(port).await["seconds_left"].is_number()).await;
    let (code, text) = admin(port, "POST", "resume", "").await;
    assert!(code == 409 && text.contains("a shutdown has begun"), "{code} {text}");

    server.signal("INT").await;
    let exit = server.exit().await;
    assert!(exit.code == Some(1) && exit.report.contains("in a hurry"), "{}", exit.report);
}

#[tokio::test]
async fn the_last_counts_can_be_read_after_the_public_port_has_closed() {
    let (mut server, port) = start("--last-scrape 5").await;
    let subscription = subscribe(server.address, "/events").await;
    server.signal("TERM").await;
    subscription.events().await;
    eventually(async || tokio::net::TcpStream::connect(server.address).await.is_err()).await;
    let line = r#"stream_shutdown_endings_total{scope="subscriptions",reason="closed"} 1"#;
    until_metrics_have(port, line).await;
}
