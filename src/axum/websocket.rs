//! WebSockets that shutdown waits for, and closes properly.
//!
//! The handler talks to the socket through two channels, so the Close frame can go out whatever the
//! handler is doing.

use std::future::pending;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Error;
use axum::extract::ws::{self, CloseFrame, Message, WebSocketUpgrade, close_code};
use axum::response::Response;
use futures_channel::mpsc;
use futures_util::future::maybe_done;
use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use tokio::time::{sleep, timeout};

use super::Admit;
use crate::registry::{Outcome, Reason};
use crate::schedule::plan::Stage;
use crate::scope::ShutdownInProgress;
use crate::stream::Permit;

/// Messages queued in each direction.
const QUEUE: usize = 8;

/// After the close, how long the client's last messages are passed on.
const PATIENCE: Duration = Duration::from_millis(100);

/// Like [`WebSocketUpgrade::on_upgrade`], but the socket counts as a stream.
///
/// At the close, the client gets everything that was sent before it, and then Close 1012 ("service
/// restart"). A socket that is refused gets that frame at once, and its handler does not run.
///
/// The handler sees the close as a failed `send` or the end of `recv`, and the socket is held until
/// the handler returns. So a handler that waits for something else should also wait on `recv`, or
/// else a shutdown waits for it until the [flush timeout](crate::Builder::flush_timeout).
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
    let admission = streams.stream(Location::caller());
    let flush_timeout = streams.tracked_in().policy().flush_timeout;
    upgrade.on_upgrade(move |socket| async move {
        let mut ticket = match admission {
            Ok(ticket) => ticket,
            Err(error) => return drop(timeout(flush_timeout, refuse(socket, error)).await),
        };
        ticket.set_outcome(Outcome::Finished);
        let permit = Permit::new(ticket);
        let (to_handler, incoming) = mpsc::channel(QUEUE);
        let (outgoing, from_handler) = mpsc::channel(QUEUE);
        tokio::join!(handler(WebSocket { incoming, outgoing }), async {
            tokio::select! {
                () = converse(socket, to_handler, from_handler, &permit) => {}
                () = permit.closed().then(|_| sleep(flush_timeout)) => {}
            }
        });
    })
}

async fn refuse(mut socket: ws::WebSocket, error: ShutdownInProgress) {
    if socket.send(close_frame(&error)).await.is_ok() {
        until_answered(socket).await;
    }
}

async fn converse(
    socket: ws::WebSocket,
    to_handler: mpsc::Sender<Result<Message, Error>>,
    from_handler: mpsc::Receiver<Message>,
    permit: &Permit,
) {
    let (sink, stream) = socket.split();
    let mut reading = pin!(maybe_done(read(stream, to_handler, permit)));
    let said_goodbye = tokio::select! {
        written = write(sink, from_handler, permit) => written.unwrap_or(false),
        never = reading.as_mut().then(|()| pending()) => never,
    };
    if said_goodbye {
        reading.await;
    }
}

/// Returns whether it sent our Close frame.
async fn write(
    mut sink: impl Sink<Message, Error = Error> + Unpin,
    mut from_handler: mpsc::Receiver<Message>,
    permit: &Permit,
) -> Result<bool, Error> {
    sink.send_all(&mut pin!(from_handler.by_ref().take_until(permit.closed()).map(Ok))).await?;
    from_handler.close();
    sink.send_all(&mut from_handler.map(Ok)).await?;

    // A handler that returns during a drain has most likely returned because of it.
    let scope = permit.scope();
    let error = match permit.closed().now_or_never() {
        Some(error) => error,
        None if scope.stage() >= Stage::Draining => scope.error(Reason::Closed),
        None => return Ok(false),
    };
    sink.send(close_frame(&error)).await.map(|()| true)
}

async fn read(
    mut stream: impl Stream<Item = Result<Message, Error>> + Unpin,
    to_handler: mpsc::Sender<Result<Message, Error>>,
    permit: &Permit,
) {
    tokio::select! {
        _ = stream.by_ref().map(Ok).forward(to_handler) => {}
        () = permit.closed().then(|_| sleep(PATIENCE)) => {}
    }
    until_answered(stream).await;
}

/// Closing a connection with unread input resets it, and the client may then lose our last frames.
async fn until_answered(mut stream: impl Stream<Item = Result<Message, Error>> + Unpin) {
    while let Some(Ok(_)) = stream.next().await {}
}

fn close_frame(error: &ShutdownInProgress) -> Message {
    let reason = error.reason().as_str().into();
    Message::Close(Some(CloseFrame { code: close_code::RESTART, reason }))
}

/// The socket that [`websocket`] gives its handler. It is a `Stream` and a `Sink`, as axum's is.
#[derive(Debug)]
pub struct WebSocket {
    incoming: mpsc::Receiver<Result<Message, Error>>,
    outgoing: mpsc::Sender<Message>,
}

impl WebSocket {
    /// The next message, or `None` once the socket has closed.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn recv(&mut self) -> Option<Result<Message, Error>> {
        self.next().await
    }

    /// Queues a message, waiting for room. A queued message goes out before the Close frame.
    ///
    /// # Errors
    ///
    /// Once the manager has closed the socket, or an earlier message could not be written.
    ///
    /// # Cancel safety
    ///
    /// If cancelled, the message was not queued.
    pub async fn send(&mut self, message: Message) -> Result<(), Error> {
        self.feed(message).await
    }
}

impl Stream for WebSocket {
    type Item = Result<Message, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.incoming.poll_next_unpin(cx)
    }
}

impl Sink<Message> for WebSocket {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.outgoing.poll_ready(cx).map_err(Error::new)
    }

    fn start_send(mut self: Pin<&mut Self>, message: Message) -> Result<(), Error> {
        self.outgoing.start_send(message).map_err(Error::new)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    /// Sends a Close frame with no code, as axum's does.
    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if ready!(self.outgoing.poll_ready(cx)).is_ok() {
            let _ = self.outgoing.start_send(Message::Close(None));
        }
        Poll::Ready(Ok(()))
    }
}
