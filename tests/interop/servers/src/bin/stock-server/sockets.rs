//! A plain WebSocket handler, and socketioxide.

use axum::Router;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::routing::get;
use futures::StreamExt;
use socketioxide::SocketIo;
use socketioxide::extract::SocketRef;
use socketioxide::layer::SocketIoLayer;

use crate::answer::Answer;

pub fn routes(answer: Answer) -> Router {
    let upgrade =
        async move |upgrade: WebSocketUpgrade| upgrade.on_upgrade(move |ws| send(ws, answer));
    Router::new().route("/ws", get(upgrade))
}

async fn send(mut socket: WebSocket, answer: Answer) {
    let mut texts = answer.texts().fuse();
    let mut is_sending = true;
    loop {
        let message = tokio::select! {
            text = texts.next(), if is_sending => text.map(Message::from).unwrap_or_else(|| {
                is_sending = false;
                Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }))
            }),
            heard = socket.recv() => match heard {
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return,
            },
        };
        if socket.send(message).await.is_err() {
            return;
        }
    }
}

/// Answers the event `count` with `item` events.
pub fn socket_io(answer: Answer) -> SocketIoLayer {
    let count = move |socket: SocketRef| async move {
        let mut texts = answer.texts();
        while let Some(text) = texts.next().await {
            if socket.emit("item", &text).is_err() {
                return;
            }
        }
    };
    let (layer, io) = SocketIo::new_layer();
    io.ns("/", move |socket: SocketRef| async move { socket.on("count", count) });
    layer
}
