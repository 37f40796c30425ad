//! The shop that closes its door: visitors are turned away, and shoppers carry on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Extension, Router};
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{Permit, Stage};

use crate::client::{LONG, send};
use crate::server::*;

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
