//! The handlers. The event stream's knows nothing of shutdown, and the WebSocket's has one line.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::extract::ws::Message;
use axum::extract::{Query, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures::{Stream, StreamExt, stream};
use serde::Deserialize;

const LARGEST_PAYLOAD: usize = 16 * 1024 * 1024;

type Rejection = (StatusCode, &'static str);

#[derive(Deserialize)]
pub struct Feed {
    every_ms: Option<u64>,
    /// How many events this response has, wherever it starts.
    count: Option<usize>,
    bytes: Option<usize>,
    /// The last id that the client has. A WebSocket has no `Last-Event-ID` to say it with.
    #[serde(default)]
    after: u64,
}

impl Feed {
    /// Ids and their payloads.
    fn start(self, last_id: u64) -> Result<impl Stream<Item = (u64, String)>, Rejection> {
        if self.bytes.is_some_and(|bytes| bytes > LARGEST_PAYLOAD) {
            return Err((StatusCode::BAD_REQUEST, "bytes: at most 16777216\n"));
        }
        let pause = Duration::from_millis(self.every_ms.unwrap_or(100));
        let ids = (last_id..u64::MAX).map(|id| id + 1).take(self.count.unwrap_or(usize::MAX));
        Ok(stream::iter(ids).then(move |id| async move {
            if id > last_id + 1 && !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            (id, self.bytes.map_or_else(|| format!("event {id}"), |bytes| "x".repeat(bytes)))
        }))
    }
}

pub async fn events(Query(feed): Query<Feed>, headers: HeaderMap) -> Result<Response, Rejection> {
    let last_id = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => id.to_str().ok().and_then(|id| id.parse().ok()),
        None => Some(feed.after),
    };
    let last_id =
        last_id.ok_or((StatusCode::BAD_REQUEST, "Last-Event-ID: not a whole number\n"))?;
    let events = feed.start(last_id)?.map(|(id, payload)| {
        Ok::<_, Infallible>(Event::default().id(id.to_string()).data(payload))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// Sends the feed's payloads, and echoes what the client says.
pub async fn socket(
    Query(feed): Query<Feed>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Rejection> {
    let last_id = feed.after;
    let feed = feed.start(last_id)?;
    Ok(upgrade.on_upgrade(async |mut socket| {
        let mut feed = pin!(feed);
        loop {
            let message = tokio::select! {
                next = feed.next() => next.map_or(Message::Close(None), |(_, text)| text.into()),
                heard = socket.recv() => match heard {
                    Some(Ok(echo @ (Message::Text(_) | Message::Binary(_)))) => echo,
                    Some(Ok(_)) => continue,
                    Some(Err(_)) | None => return,
                },
            };
            let is_last = matches!(message, Message::Close(_));
            if socket.send(message).await.is_err() || is_last {
                return;
            }
        }
    }))
}
