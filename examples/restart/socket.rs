//! A plain axum WebSocket. It knows nothing of shutdown, and `serve` closes it with 1012.

use std::time::Duration;

use axum::extract::{Query, WebSocketUpgrade};
use axum::response::Response;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Position {
    #[serde(default)]
    after: u64,
}

/// Counts on from `?after=`, since a WebSocket has no `Last-Event-ID`.
pub async fn socket(Query(position): Query<Position>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.on_upgrade(async move |mut socket| {
        let mut pace = tokio::time::interval(Duration::from_millis(500));
        let mut last_id = position.after;
        loop {
            tokio::select! {
                // A shutdown waits until the socket is dropped. Reading shows at once that it closed.
                heard = socket.recv() => if !matches!(heard, Some(Ok(_))) {
                    return;
                },
                _ = pace.tick() => {
                    last_id = last_id.saturating_add(1);
                    if socket.send(format!("event {last_id}").into()).await.is_err() {
                        return;
                    }
                }
            }
        }
    })
}
