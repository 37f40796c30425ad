//! What `serve` can be given, and the recipes of the manual.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures::{StreamExt, stream};
use http::{Request, StatusCode, Version};
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{Permit, ShutdownManager};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tower_http::cors::CorsLayer;
use tower_http::normalize_path::NormalizePath;

use crate::client::{self, Client, LONG, VERSIONS};
use crate::memory::*;
use crate::server::*;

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
async fn a_layer_inside_the_cors_layer_gives_refusals_its_headers() {
    let streams = policy(0, 5000);
    let app = Router::new()
        .route("/", post(()))
        .layer(ShutdownLayer::new(&streams).while_draining(|_| Verdict::Refuse))
        .layer(CorsLayer::permissive());
    let server = Memory::http(app, ShutdownLayer::new(&streams).while_draining(|_| Verdict::Serve));
    streams.drain();
    let mut client = Client::over(server.connect(1024), Version::HTTP_11).await;
    let headers = [("accept", "text/event-stream"), ("origin", "http://localhost")];
    let reply = client.try_send("POST", "/", &headers, "").await.unwrap();
    assert_eq!(reply.response.headers()["access-control-allow-origin"], "*");
    assert_eq!((reply.status(), streams.report().counts().refused()), (503, 1));
}

#[tokio::test(start_paused = true)]
async fn the_sse_helper_ends_a_post_as_the_layer_would() {
    let streams = policy(0, 5000);
    let helper = async |State(streams): State<ShutdownManager>| {
        stream_shutdown::axum::sse(&streams, three_events())
    };
    let server =
        Memory::http(Router::new().route("/", post(helper)).with_state(streams.clone()), &streams);
    let client = server.ask("POST /").await;
    streams.shutdown();
    let text = read_rest(client).await;
    assert!(text.contains("\nretry: ") && !text.contains("event:") && !text.ends_with("0\r\n\r\n"));
}

#[tokio::test(start_paused = true)]
async fn forty_clients_get_the_handlers_own_ending() {
    let streams = ShutdownManager::builder().spread(ms(1000)).build();
    let events = async |State(streams): State<ShutdownManager>| {
        let bye = |_| Ok::<_, Infallible>(axum::response::sse::Event::default().data("bye"));
        Sse::new(streams.track(stream::pending()).end_with(bye))
    };
    let server =
        Memory::http(Router::new().route("/", get(events)).with_state(streams.clone()), &streams);
    let clients: Vec<_> = stream::iter(0..40).then(|_| server.ask("GET /")).collect().await;
    streams.shutdown();
    for client in clients {
        assert_eq!(read_rest(client).await, "B\r\ndata: bye\n\n\r\n0\r\n\r\n");
    }
    assert_eq!(server.report().await.counts().closed(), 80);
}

/// The long poll that docs/http.md describes.
async fn long_poll(Extension(permit): Extension<Permit>) -> Response {
    let leaving = async {
        permit.draining().await;
        sleep(Duration::from_millis(500)).await;
    };
    tokio::select! {
        news = std::future::pending::<String>() => news.into_response(),
        () = sleep(Duration::from_secs(25)) => StatusCode::NO_CONTENT.into_response(),
        () = leaving => StatusCode::NO_CONTENT.into_response(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_answered_in_time_and_its_client_does_not_spin() {
    let streams = policy(3000, 5000);
    let (server, open) = (
        Memory::http(Router::new().route("/", get(long_poll)), &streams),
        streams.admit().unwrap(),
    );
    let stop = async {
        sleep(ms(1000)).await;
        streams.shutdown().await;
        drop(open);
    };
    let poll = async {
        let mut polls = 0;
        while !server.listener.is_closed() {
            assert!(ask(&mut server.connect(1024), "GET /").await.starts_with("HTTP/1.1 204"));
            polls += 1;
        }
        polls
    };
    let ((), polls) = tokio::join!(stop, poll);
    assert!((3..=4).contains(&polls), "{polls}");
    let report = server.report().await;
    assert!(report.connections_cut() == 0 && report.elapsed() < ms(3100), "{report}");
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
