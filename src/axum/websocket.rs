//! WebSockets whose handlers a shutdown waits for, and that it can close without our connection.

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use axum::Error;
use axum::extract::ws::{self, CloseFrame, Message, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{Sink, SinkExt, Stream, StreamExt};

use super::admit::Admit;
use crate::http::format::websocket::{SERVICE_RESTART, close_reason};
use crate::http::server::websocket::{self, HandlerEnd, Reader, Writer};
use crate::scope::ShutdownInProgress;
use crate::stream::{RevocableCell, current};

type Receiver = SplitStream<ws::WebSocket>;
type Sender = SplitSink<ws::WebSocket, Message>;

/// Like [`WebSocketUpgrade::on_upgrade`], but the socket counts as a stream until its handler returns.
///
/// Under [`serve`](super::serve), an HTTP/1.1 WebSocket is closed properly without this. Use it for
/// HTTP/2, with a serve call of your own, or to have the shutdown wait for the handler's clean-up.
///
/// At the close, the client gets everything that was sent before it, and then Close 1012 ("service
/// restart"). A socket that is refused gets 503 in place of the upgrade, and its handler does not run.
///
/// After the close, `send` fails. `recv` gives the client's last messages and then ends. A handler that
/// waits for something else should also wait on `recv`, or else a shutdown waits for it until the
/// [flush timeout](crate::Builder::flush_timeout).
///
/// ```
/// use axum::extract::{State, WebSocketUpgrade};
/// use axum::response::Response;
/// use stream_shutdown::ShutdownManager;
///
/// async fn echo(State(streams): State<ShutdownManager>, upgrade: WebSocketUpgrade) -> Response {
///     stream_shutdown::axum::websocket(&streams, upgrade, |mut socket| async move {
///         while let Some(Ok(message)) = socket.recv().await {
///             let _ = socket.send(message).await;
///         }
///     })
/// }
/// ```
#[track_caller]
pub fn websocket<F>(
    streams: &impl Admit,
    upgrade: WebSocketUpgrade,
    handler: impl FnOnce(WebSocket) -> F + Send + 'static,
) -> Response
where
    F: Future<Output = ()> + Send + 'static,
{
    let record = streams.enter().record;
    if let Some(error) = record.error() {
        record.end_with(&error);
        return error.into_response();
    }
    record.begin_websocket();
    // The record keeps the request counted until the handler returns, even if its socket has been cut.
    upgrade.on_upgrade(async move |socket| {
        let (sender, receiver) = socket.split();
        let (socket, closer) = websocket::share(receiver, sender);
        let work = record.work();
        let handler = current::run(&work, async move { handler(WebSocket(socket)).await });
        if record.has_transport() {
            // The connection closes the socket by itself.
            drop(closer);
            handler.await;
        } else {
            tokio::join!(handler, closer.run(record.clone(), pending()));
        }
    })
}

// A send fails only if the client has gone, or if the handler has sent a Close of its own.
impl Writer for Sender {
    /// The library buffers whole messages, and writes ours after them.
    fn is_between_messages(&self) -> bool {
        true
    }

    async fn send_close(&mut self, error: &ShutdownInProgress) {
        let frame = CloseFrame { code: SERVICE_RESTART, reason: close_reason(error).into() };
        let _ = self.send(Message::Close(Some(frame))).await;
    }

    /// The library has no way to close one half. The socket closes when both are dropped.
    async fn finish(&mut self) {}
}

impl Reader for Receiver {
    /// The library reads whole messages, so the handler keeps this half for as long as it wants it.
    async fn await_close(
        half: &RevocableCell<Self>,
        handler_is_done: impl Future<Output = ()> + Send,
    ) {
        handler_is_done.await;
        let mut receiver = half.take_when(|_| true).await;
        while let Some(Ok(_)) = receiver.next().await {}
    }
}

fn closed() -> Error {
    Error::new(io::Error::new(io::ErrorKind::ConnectionAborted, "the socket has been closed"))
}

/// The socket that [`websocket`] gives its handler. It is a `Stream` and a `Sink`, as axum's is.
pub struct WebSocket(HandlerEnd<Receiver, Sender>);

impl WebSocket {
    /// The next message, or `None` once the socket has closed.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv(&mut self) -> Option<Result<Message, Error>> {
        self.next().await
    }

    /// Sends a message, and waits until it is written. It goes out before the Close frame.
    ///
    /// # Errors
    ///
    /// Once the manager has closed the socket, or if the message could not be written.
    ///
    /// # Cancel safety
    ///
    /// If cancelled, the message is either sent whole or not at all.
    pub async fn send(&mut self, message: Message) -> Result<(), Error> {
        SinkExt::send(self, message).await
    }

    fn poll_sender(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Sender, &mut Context<'_>) -> Poll<Result<(), Error>>,
    ) -> Poll<Result<(), Error>> {
        self.0.halves.writer.poll_with(cx, poll).map(|sent| sent.unwrap_or_else(|| Err(closed())))
    }
}

impl Stream for WebSocket {
    type Item = Result<Message, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.halves.reader.poll_with(cx, Receiver::poll_next_unpin).map(Option::flatten)
    }
}

impl Sink<Message> for WebSocket {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_sender(cx, Sender::poll_ready_unpin)
    }

    fn start_send(self: Pin<&mut Self>, message: Message) -> Result<(), Error> {
        // This never waits, so it needs no waker.
        let cx = &mut Context::from_waker(std::task::Waker::noop());
        match self.poll_sender(cx, |sender, _| Poll::Ready(sender.start_send_unpin(message))) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(closed()),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_sender(cx, Sender::poll_flush_unpin)
    }

    /// Sends a Close frame with no code, as axum's does.
    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_sender(cx, Sender::poll_close_unpin)
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}
