//! hyper's settings, TCP keepalive, and a trigger of the user's own.

use axum::Router;
use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto::Builder;
use stream_shutdown::Stage;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::client::{Client, LONG};
use crate::loopback::manager;
use crate::memory::*;

fn configured(change: fn(Builder<TokioExecutor>) -> Builder<TokioExecutor>) -> Memory {
    let (app, streams) = (Router::new().fallback(()), manager(LONG));
    Memory::start(|it| {
        stream_shutdown::axum::serve(PipeListener(it), app, &streams).configure(change)
    })
}

#[tokio::test(start_paused = true)]
async fn header_limits_and_a_header_timeout_can_be_set() {
    let server = configured(|mut hyper| {
        hyper.http1().max_headers(2).header_read_timeout(ms(2000));
        hyper
    });
    assert!(ask(&mut server.connect(1024), "GET /").await.starts_with("HTTP/1.1 431"));
    let mut slow = server.ask("POST /").await;
    slow.write_all(b"GET / HT").await.unwrap();
    assert_about(time(read_rest(slow)).await, 2000);
}

#[tokio::test(start_paused = true)]
async fn http2_keep_alive_finds_a_peer_that_has_died() {
    let server = configured(|mut hyper| {
        hyper.http2().keep_alive_interval(ms(1000)).keep_alive_timeout(ms(500));
        hyper
    });
    let mut dead = server.connect(1024);
    dead.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    // Older versions of hyper read the real clock for the timeout, so it passes at once here.
    assert!((ms(1000)..ms(1510)).contains(&time(read_rest(dead)).await));
}

#[tokio::test(start_paused = true)]
async fn one_protocol_can_be_the_only_one() {
    let servers = [configured(Builder::http1_only), configured(Builder::http2_only)];
    for (server, allowed) in servers.iter().zip(crate::client::VERSIONS) {
        for version in crate::client::VERSIONS {
            let mut client = Client::over(server.connect(1024), version).await;
            let reply = client.try_send("GET", "/", &[], "").await;
            assert_eq!(reply.is_ok(), version == allowed, "{version:?}");
        }
    }
}

/// The system lists each connection with the timer that is running for it, and 02 is keepalive's.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn tonics_connections_have_keepalive() {
    let server = crate::loopback::Server::tonic(&manager(LONG)).await;
    let client = tokio::net::TcpStream::connect(server.address).await.unwrap();
    let ports =
        [server.address, client.local_addr().unwrap()].map(|it| format!(":{:04X}", it.port()));
    crate::client::eventually(async || {
        std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
            let fields = Vec::from_iter(line.split_whitespace());
            fields[1].ends_with(&ports[0])
                && fields[2].ends_with(&ports[1])
                && fields[5].starts_with("02:")
        })
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn any_future_can_trigger_the_shutdown() {
    let (streams, token) = (policy(0, 5000), CancellationToken::new());
    streams.shutdown_on(token.clone().cancelled_owned()).unwrap();
    let server = Memory::http(Router::new(), &streams);
    sleep(LONG).await;
    assert_eq!(streams.stage(), Stage::Running);
    token.cancel();
    assert!(time(server.report()).await < ms(200));
}
