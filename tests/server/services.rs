//! The kinds of service that `serve` can be given, and what reaches their handlers.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::response::Sse;
use axum::routing::{get, post};
use http::{Request, Version};
use tokio::net::TcpStream;
use tower_http::normalize_path::NormalizePath;

use crate::client::{self, Client, LONG, VERSIONS};
use crate::loopback::*;
use crate::memory::*;

#[tokio::test]
async fn a_router_can_be_inside_a_layer() {
    let streams = manager(Duration::ZERO);
    let app = NormalizePath::trim_trailing_slash(
        Router::new().route("/events", get(async || Sse::new(three_events()))),
    );
    let server =
        Server::start(|listener| stream_shutdown::axum::serve(listener, app, &streams)).await;
    let mut reply = client::subscribe(server.address, "/events/").await;
    reply.read().await.unwrap();
    streams.shutdown();
    client::assert_complete_until_shutdown(reply.events().await);
}

#[tokio::test]
async fn plain_hyper_gets_its_own_body_and_the_peer() {
    let echo = tower::service_fn(async |request: Request<hyper::body::Incoming>| {
        let peer = request.extensions().get::<SocketAddr>().unwrap().to_string();
        http::Response::builder().header("peer", peer).body(request.into_body())
    });
    let streams = manager(Duration::ZERO);
    let server =
        Server::start(|listener| stream_shutdown::hyper::serve(listener, echo, &streams)).await;
    for version in VERSIONS {
        let tcp = TcpStream::connect(server.address).await.unwrap();
        let own_address = tcp.local_addr().unwrap().to_string();
        let reply =
            Client::over(tcp, version).await.try_send("POST", "/", &[], "hello").await.unwrap();
        assert_eq!(reply.response.headers()["peer"], own_address);
        assert_eq!(reply.text().await.1, "hello");
    }
}

#[tokio::test]
async fn a_request_body_keeps_its_length() {
    use axum::body::HttpBody;

    let describe = async |body: axum::body::Body| {
        format!("{:?} {}", body.size_hint().exact(), body.is_end_stream())
    };
    let server = Server::axum(Router::new().route("/", post(describe)), &manager(LONG)).await;
    for (body, expected) in [("", "Some(0) true"), ("hello", "Some(5) false")] {
        assert_eq!(
            client::send(server.address, "POST", "/", &[], body).await.text().await.1,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_keeps_its_length_and_an_empty_one_ends_with_its_head() {
    // Not a router, which would set the header itself.
    let echo_path = tower::service_fn(async |request: Request<_>| {
        Ok::<_, Infallible>(http::Response::new(request.uri().path()[1..].to_owned()))
    });
    let streams = policy(1000, 500);
    let server = Memory::start(|pipes| stream_shutdown::hyper::serve(pipes, echo_path, &streams));
    let _open = streams.admit().unwrap();
    for _running_and_draining in 0..2 {
        let head = ask(&mut server.connect(1024), "GET /hello").await;
        assert!(head.contains("content-length: 5\r\n"), "{head}");
        let mut client = Client::over(server.connect(1024), Version::HTTP_2).await;
        assert!(http_body::Body::is_end_stream(client.get("/").await.response.body()));
        streams.drain();
    }
}

#[tokio::test]
async fn axum_handlers_know_their_peer() {
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let server =
        Server::axum(Router::new().route("/peer", get(peer)), &manager(Duration::ZERO)).await;
    for version in VERSIONS {
        let tcp = TcpStream::connect(server.address).await.unwrap();
        let own_address = tcp.local_addr().unwrap().to_string();
        assert_eq!(
            Client::over(tcp, version).await.get("/peer").await.text().await,
            (200, own_address)
        );
    }
}

#[tokio::test]
async fn axums_makers_are_served_like_the_router_itself() {
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let (app, streams) = (Router::new().fallback(peer), manager(LONG));
    let with_info = app.clone().into_make_service_with_connect_info::<SocketAddr>();
    for server in [
        Server::start(|it| stream_shutdown::axum::serve(it, with_info, &streams)).await,
        Server::start(|it| stream_shutdown::axum::serve(it, app.into_make_service(), &streams))
            .await,
    ] {
        let tcp = TcpStream::connect(server.address).await.unwrap();
        let own_address = tcp.local_addr().unwrap().to_string();
        let reply = Client::over(tcp, Version::HTTP_11).await.get("/").await;
        assert_eq!(reply.text().await, (200, own_address));
    }
}
