//! The SSE example, as a process.

use std::time::Duration;

use futures::StreamExt;
use http::Version;
use tokio_tungstenite::tungstenite::Message;

use crate::client::*;
use crate::process::Process;
use crate::stubborn;

#[tokio::test]
async fn a_signal_gives_every_event_then_shutdown_then_a_clean_end() {
    for (flags, grace) in [("--grace 0", 0), ("--grace 0.3", 300)] {
        let mut server = Process::start("sse", &format!("{flags} --flush 600")).await;
        let mut readers = Vec::new();
        for (version, every_ms) in VERSIONS.into_iter().flat_map(|v| [(v, 0), (v, 10), (v, 99_999)])
        {
            let mut client = Client::connect(server.address, version).await;
            let mut reply =
                client.subscribe(&format!("/events?every_ms={every_ms}&bytes=2000")).await;
            reply.read().await.unwrap();
            readers.push(tokio::spawn(reply.events()));
        }
        server.signal("TERM").await;

        let exit = server.exit().await;
        for reader in readers {
            let shutdown = assert_complete_until_shutdown(reader.await.unwrap());
            assert!((1000..=5000).contains(&shutdown.retry.unwrap()));
        }
        assert_eq!(exit.code, Some(0));
        assert!(exit.since_signal >= Duration::from_millis(grace));
        assert!(exit.report.ends_with("6 closed, 0 refused, 0 still held"), "{}", exit.report);
    }
}

#[tokio::test]
async fn a_stream_that_finishes_in_the_grace_period_ends_normally_and_ends_the_wait() {
    let mut server = Process::start("sse", "--grace 600").await;
    let reply = subscribe(server.address, "/events?count=5&every_ms=100").await;
    server.signal("INT").await;
    let mut events = reply.events().await;
    events.retain(|event| event.name != "draining");
    let ids: Vec<_> = events.into_iter().map(|event| event.id.unwrap()).collect();
    assert_eq!(ids, ["1", "2", "3", "4", "5"]);
    assert_eq!(server.exit().await.code, Some(0));
}

#[tokio::test]
async fn a_second_signal_forces() {
    let mut server = Process::start("sse", "--grace 600 --flush 600").await;
    let _mute = stubborn::mute(server.address).await;
    let reader = tokio::spawn(subscribe(server.address, "/events").await.events());
    server.signal("TERM").await;
    eventually(async || get(server.address, "/readyz").await.status() == 503).await;
    server.signal("INT").await;

    assert_eq!(assert_complete_until_shutdown(reader.await.unwrap()).json()["reason"], "forced");
    let exit = server.exit().await;
    assert!(exit.code == Some(0) && exit.report.starts_with("stopped by force"), "{}", exit.report);
}

#[tokio::test]
async fn the_feed_resumes_and_takes_its_parameters() {
    let server = Process::start("sse", "").await;
    let path = "/events?every_ms=0&count=2&bytes=70000";
    let events =
        send(server.address, "GET", path, &[("Last-Event-ID", "41")], "").await.events().await;
    let seen: Vec<_> = events.iter().map(|event| (event.id.as_deref(), event.data.len())).collect();
    assert_eq!(seen, [(Some("42"), 70_000), (Some("43"), 70_000)]);

    assert!(get(server.address, "/").await.text().await.1.contains("EventSource"));
    for (query, id, cause) in [
        ("every_ms=fast", "1", "every_ms"),
        ("count=-1", "1", "count"),
        ("bytes=99999999999", "1", "bytes"),
        ("", "latest", "Last-Event-ID"),
    ] {
        let (path, headers) = (format!("/events?{query}"), [("last-event-id", id)]);
        let (status, text) = send(server.address, "GET", &path, &headers, "").await.text().await;
        assert!(status == 400 && text.contains(cause), "{status} {text}");
    }
}

#[tokio::test]
async fn during_the_readiness_delay_it_is_unready_but_healthy_and_admits() {
    let mut server = Process::start("sse", "--ready-delay 600").await;
    assert_eq!(get(server.address, "/readyz").await.text().await, (200, "ok\n".into()));
    server.signal("TERM").await;
    eventually(async || get(server.address, "/readyz").await.status() == 503).await;

    assert_eq!(get(server.address, "/readyz").await.text().await.1, "failing: unready\n");
    assert_eq!(get(server.address, "/healthz").await.text().await, (200, "ok\n".into()));
    assert_eq!(
        subscribe(server.address, "/events?count=1").await.events().await[0].data,
        "event 1"
    );
}

#[tokio::test]
async fn it_exits_on_time_whatever_its_clients_do() {
    let mut server = Process::start("sse", stubborn::POLICY).await;
    let address = server.address;
    let flood = "/events?every_ms=0&bytes=65536";
    let _stubborn = (
        stubborn::mute(address).await,
        stubborn::stalled(address, Version::HTTP_11, flood).await,
        stubborn::stalled(address, Version::HTTP_2, flood).await,
        stubborn::deaf_websocket(address, "/ws").await,
        stubborn::deaf_websocket(address, "/ws?every_ms=0&bytes=65536").await,
    );
    let mut keep_alive = Client::connect(address, Version::HTTP_11).await;
    keep_alive.get("/").await.text().await;
    let mut polite = subscribe(address, "/events?every_ms=5").await;
    polite.read().await.unwrap();
    let polite = tokio::spawn(polite.events());
    let (socket, _) = tokio_tungstenite::connect_async(format!("ws://{address}/ws")).await.unwrap();
    let messages = tokio::spawn(socket.map(Result::unwrap).collect::<Vec<_>>());

    server.signal("TERM").await;
    let exit = server.exit().await;
    stubborn::assert_on_time(exit.since_signal);
    assert!(exit.code == Some(0) && exit.report.contains("connections cut"), "{}", exit.report);
    assert_complete_until_shutdown(polite.await.unwrap());
    let mut messages = messages.await.unwrap();
    assert!(
        matches!(messages.pop(), Some(Message::Close(Some(frame))) if u16::from(frame.code) == 1012)
    );
    assert!(messages.iter().zip(1..).all(|(text, id)| *text == format!("event {id}").into()));
}
