//! Recipes of the manual: a shop that serves only those already inside, CORS, and a long poll.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{Permit, Stage};
use tokio::time::sleep;
use tower_http::cors::CorsLayer;

use crate::client::{Client, LONG, send};
use crate::loopback::*;
use crate::memory::*;

#[derive(Clone, Default)]
struct Sessions(Arc<Mutex<HashMap<String, Permit>>>);

impl Sessions {
    fn is_shopping(&self, headers: &HeaderMap) -> bool {
        let name = headers.get("session").and_then(|name| name.to_str().ok());
        name.is_some_and(|name| {
            self.0.lock().unwrap().get(name).is_some_and(|permit| !permit.is_closed())
        })
    }
}

async fn enter(
    State(sessions): State<Sessions>,
    Path(name): Path<String>,
    Extension(permit): Extension<Permit>,
) {
    sessions.0.lock().unwrap().insert(name, permit);
}

async fn leave(State(sessions): State<Sessions>, Path(name): Path<String>) -> StatusCode {
    sessions.0.lock().unwrap().remove(&name);
    StatusCode::NO_CONTENT
}

#[tokio::test]
async fn shoppers_carry_on_until_they_leave_or_time_is_up() {
    let (streams, sessions) = (manager(LONG), Sessions::default());
    let app = Router::new()
        .route("/shelf", get("goods"))
        .route("/session/{name}", post(enter).delete(leave))
        .with_state(sessions.clone());
    let door = ShutdownLayer::new(&streams).while_draining(move |request| {
        if sessions.is_shopping(&request.headers) { Verdict::Serve } else { Verdict::Refuse }
    });
    let server = Server::axum(app, door).await;
    let status = async |method, path, name| {
        send(server.address, method, path, &[("session", name)], "").await.text().await.0
    };
    assert_eq!(status("POST", "/session/quick", "").await, 200);
    assert_eq!(status("POST", "/session/slow", "").await, 200);

    let drain = streams.drain();
    let turned_away = send(server.address, "GET", "/shelf", &[], "").await;
    assert!(
        turned_away.status() == 503 && turned_away.response.headers().contains_key("retry-after")
    );
    assert_eq!(status("POST", "/session/late", "late").await, 503);
    assert_eq!(status("GET", "/shelf", "quick").await, 200);
    assert_eq!(status("DELETE", "/session/quick", "quick").await, 204);
    assert_eq!(status("GET", "/shelf", "quick").await, 503);
    assert_eq!(status("GET", "/shelf", "slow").await, 200);
    assert_eq!(streams.stage(), Stage::Draining);

    streams.drain_within(Duration::ZERO);
    assert_eq!(drain.await.counts().closed(), 1);
    assert_eq!(status("GET", "/shelf", "slow").await, 503);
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
