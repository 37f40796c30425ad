//! WebSockets that a shutdown closes properly, and whose handlers it waits for.
//!
//! The handler uses axum's socket directly until the close. Then the socket is taken over, so that
//! the Close frame goes out whatever the handler is doing.

use std::future::pending;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use axum::Error;
use axum::extract::ws::{self, CloseFrame, Message, WebSocketUpgrade, close_code};
use axum::response::Response;
use futures_channel::{mpsc, oneshot};
use futures_util::future::{MaybeDone, maybe_done};
use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use tokio::time::{sleep, timeout};

use super::Admit;
use crate::http::layer::{Handled, log_refusal};
use crate::http::server::hyper::takeover::{self, Direction, Owner, User};
use crate::registry::Outcome;
use crate::stream::SharedTicket;
use crate::{Reason, ShutdownInProgress, Stage};

/// After the close, how many of the client's last messages wait for the handler, and for how long.
const QUEUE: usize = 8;
const PATIENCE: Duration = Duration::from_millis(100);

/// Reconnect loops back off after a failed handshake, but not after a Close frame.
const REFUSAL_DELAY: Duration = Duration::from_millis(500);

/// Like [`WebSocketUpgrade::on_upgrade`], but the socket counts as a stream until its handler returns.
///
/// Under [`serve`](super::serve), an HTTP/1.1 WebSocket is closed properly without this. Use it for
/// HTTP/2, with a serve call of your own, or to have the shutdown wait for the handler's clean-up.
///
/// At the close, the client gets everything that was sent before it, and then Close 1012 ("service
/// restart"). A socket that is refused gets that frame after half a second, and its handler does not
/// run.
///
/// The handler sees the close as a failed `send` or the end of `recv`. So a handler that waits for
/// something else should also wait on `recv`, or else a shutdown waits for it until the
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
    let admission = streams.stream(Location::caller());
    let scope = streams.tracked_in();
    let flush_timeout = scope.policy().flush_timeout;
    let mut response = upgrade.on_upgrade(move |socket| async move {
        let mut ticket = match admission {
            Ok(ticket) => ticket,
            Err(error) => {
                log_refusal(&scope, None);
                sleep(scope.within_flush(REFUSAL_DELAY)).await;
                return drop(timeout(flush_timeout, refuse(socket, error)).await);
            }
        };
        ticket.set_outcome(Outcome::Finished);
        let ticket = SharedTicket::new(ticket);
        let (owner, user) = takeover::lend(socket);
        tokio::join!(handler(WebSocket(user)), async {
            tokio::select! {
                _ = close(owner, &ticket) => {}
                () = ticket.closed().then(|_| sleep(flush_timeout)) => {}
            }
        });
    });
    // So that neither a layer nor the connection counts or closes it too.
    response.extensions_mut().insert(Handled::default());
    response
}

async fn refuse(mut socket: ws::WebSocket, error: ShutdownInProgress) {
    if socket.send(close_frame(&error)).await.is_ok() {
        until_answered(socket).await;
    }
}

/// What the handler has in place of a socket that has been taken over.
struct Closing {
    last_messages: mpsc::Receiver<Result<Message, Error>>,
    /// Sent once all that the handler had sent is written.
    flushed: MaybeDone<oneshot::Receiver<()>>,
}

/// Ends the socket when it is closed, or when the handler has dropped it.
async fn close(owner: Owner<ws::WebSocket, Closing>, ticket: &SharedTicket) -> Option<()> {
    let scope = ticket.scope();
    let error = tokio::select! {
        biased;
        error = ticket.closed() => Some(error),
        // A handler that returns during a drain has most likely returned because of it.
        () = owner.abandoned() => {
            (scope.stage() >= Stage::Draining).then(|| scope.error(Reason::Closed))
        }
    };
    let ((to_handler, last_messages), (flush, flushed)) =
        (mpsc::channel(QUEUE), oneshot::channel());
    let mut socket =
        owner.take_over(Closing { last_messages, flushed: maybe_done(flushed) }).await?;
    let Some(error) = error else { return socket.flush().await.ok() };

    let (mut sink, mut stream) = socket.split();
    let mut reading = pin!(maybe_done(async {
        let _ = timeout(PATIENCE, stream.by_ref().map(Ok).forward(to_handler)).await;
        until_answered(stream).await;
    }));
    let writing = async {
        sink.flush().await.ok()?;
        let _ = flush.send(());
        // After the handler's own Close frame, this sends nothing.
        let _ = sink.send(close_frame(&error)).await;
        Some(())
    };
    tokio::select! {
        written = writing => written?,
        never = reading.as_mut().then(|()| pending()) => never,
    }
    reading.await;
    Some(())
}

/// Closing a connection with unread input resets it, and the client may then lose our last frames.
async fn until_answered(mut stream: impl Stream<Item = Result<Message, Error>> + Unpin) {
    while let Some(Ok(_)) = stream.next().await {}
}

fn close_frame(error: &ShutdownInProgress) -> Message {
    let reason = error.reason().as_str().into();
    Message::Close(Some(CloseFrame { code: close_code::RESTART, reason }))
}

fn closed() -> Error {
    Error::new(io::Error::new(io::ErrorKind::ConnectionAborted, "the socket has been closed"))
}

/// The socket that [`websocket`] gives its handler. It is a `Stream` and a `Sink`, as axum's is.
pub struct WebSocket(User<ws::WebSocket, Closing>);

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

    fn poll_written(
        &mut self,
        cx: &mut Context<'_>,
        poll: fn(&mut ws::WebSocket, &mut Context<'_>) -> Poll<Result<(), Error>>,
    ) -> Poll<Result<(), Error>> {
        self.0.listen(Direction::Write, cx);
        self.0.with(|socket| poll(socket, cx)).unwrap_or_else(|closing| {
            let flushed = &mut closing.ok_or_else(closed)?.flushed;
            ready!(Pin::new(&mut *flushed).poll(cx));
            let is_written = Pin::new(flushed).output_mut().is_some_and(|sent| sent.is_ok());
            Poll::Ready(if is_written { Ok(()) } else { Err(closed()) })
        })
    }
}

impl Stream for WebSocket {
    type Item = Result<Message, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.listen(Direction::Read, cx);
        self.0.with(|socket| socket.poll_next_unpin(cx)).unwrap_or_else(|closing| {
            closing.map_or(Poll::Ready(None), |closing| closing.last_messages.poll_next_unpin(cx))
        })
    }
}

impl Sink<Message> for WebSocket {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.listen(Direction::Write, cx);
        self.0
            .with(|socket| socket.poll_ready_unpin(cx))
            .unwrap_or_else(|_| Poll::Ready(Err(closed())))
    }

    fn start_send(mut self: Pin<&mut Self>, message: Message) -> Result<(), Error> {
        self.0.with(|socket| socket.start_send_unpin(message)).unwrap_or_else(|_| Err(closed()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_written(cx, SinkExt::poll_flush_unpin)
    }

    /// Sends a Close frame with no code, as axum's does.
    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_written(cx, SinkExt::poll_close_unpin)
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").finish_non_exhaustive()
    }
}
