//! Ends a WebSocket at the connection, whichever library has upgraded it.
//!
//! Until the close, the handler reads and writes the socket itself, and we only follow the frames.
//! Then the handler gets one end of a pipe, and we relay: its message under way, our Close frame,
//! and the client's reply.

use std::future::pending;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::time::{sleep, timeout};

use super::close::{self, Closer};
use super::takeover::{self, Direction, Owner, User};
use crate::http::format::websocket::{FrameScanner, close_frame};
use crate::http::server::Connection;
use crate::http::server::activity::Activity;
use crate::scope::Ticket;
use crate::stream::SharedTicket;
use crate::{Reason, ShutdownInProgress, Stage};

const PIPE: usize = 64 * 1024;
const BUFFER: usize = 8 * 1024;

/// How long a handler that is not reading has to take the client's last frames.
const HANDLER_PATIENCE: Duration = Duration::from_millis(250);

/// How long a client has to answer the handler's own Close, if the socket is not closed first.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

struct Scanned<T> {
    io: Box<Connection<T>>,
    sent: FrameScanner,
    received: FrameScanner,
}

/// The connection's task's share.
pub(super) struct WebSocket<T> {
    socket: Owner<Scanned<T>, DuplexStream>,
    ticket: Ticket,
}

pub(super) struct HandlerEnd<T>(User<Scanned<T>, DuplexStream>);

/// `read_early` has left `io` already, and reaches the handler by another way.
pub(super) fn begin<T>(
    io: Box<Connection<T>>,
    read_early: &[u8],
    ticket: Ticket,
) -> (WebSocket<T>, HandlerEnd<T>) {
    let (sent, mut received) = (FrameScanner::default(), FrameScanner::default());
    received.scan(read_early);
    let (socket, user) = takeover::lend(Scanned { io, sent, received });
    (WebSocket { socket, ticket }, HandlerEnd(user))
}

impl<T: AsyncRead + AsyncWrite + Unpin + 'static> WebSocket<T> {
    pub(super) async fn run(self, activity: &Activity) {
        let ticket = SharedTicket::new(self.ticket);
        let scope = ticket.scope();
        let error = tokio::select! {
            biased;
            error = ticket.closed() => Some(error),
            // A handler that returns during a drain has most likely returned because of it.
            () = self.socket.abandoned() => {
                (scope.stage() >= Stage::Draining).then(|| scope.error(Reason::Closed))
            }
            () = activity.connections.until_cut() => None,
        };
        let (pipe, handler_end) = tokio::io::duplex(PIPE);
        let Some(socket) = self.socket.take_over(handler_end).await else { return };
        if error.is_none() && !socket.sent.has_closed() {
            drop((pipe, ticket));
            return close::close(socket.io, activity, Closer::Hyper).await;
        }
        let out_of_time = async {
            let _ = timeout(CLIENT_PATIENCE, ticket.closed()).await;
            sleep(scope.policy().flush_timeout).await;
        };
        tokio::select! {
            _ = relay(socket, pipe, error) => {}
            () = out_of_time => {}
            () = activity.connections.until_cut() => {}
        }
    }
}

/// Runs the closing handshake. Without an `error`, the handler has begun it.
async fn relay<T: AsyncRead + AsyncWrite + Unpin>(
    Scanned { io, sent, received }: Scanned<T>,
    pipe: DuplexStream,
    error: Option<ShutdownInProgress>,
) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(io);
    let (mut from_handler, to_handler) = tokio::io::split(pipe);
    let mut reply = pin!(maybe_done(pass_reply(from_client, to_handler, received)));
    tokio::select! {
        result = send_close(&mut from_handler, &mut to_client, sent, error) => result?,
        never = reply.as_mut().then(|()| pending()) => never,
    }
    // The handler answers the client's Close with one of its own, which must not follow ours.
    let mut nowhere = tokio::io::sink();
    tokio::select! {
        _ = tokio::io::copy(&mut from_handler, &mut nowhere) => {}
        () = reply.as_mut().then(|()| sleep(HANDLER_PATIENCE)) => {}
    }
    to_client.shutdown().await?;
    // Until the reply, the client may still be sending, and closing would reset the connection.
    reply.await;
    Ok(())
}

/// Passes on the rest of the message under way, and then Close, unless the handler has sent one.
async fn send_close(
    from_handler: &mut (impl AsyncRead + Unpin),
    to_client: &mut (impl AsyncWrite + Unpin),
    mut sent: FrameScanner,
    error: Option<ShutdownInProgress>,
) -> io::Result<()> {
    let (mut buffer, mut is_between) = (Vec::new(), sent.is_between_messages());
    while !is_between {
        buffer.resize(BUFFER, 0);
        let length @ 1.. = from_handler.read(&mut buffer).await? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let boundary = sent.scan(&buffer[..length]);
        to_client.write_all(&buffer[..boundary.unwrap_or(length)]).await?;
        is_between = boundary.is_some();
    }
    if let Some(error) = error.filter(|_| !sent.has_closed()) {
        to_client.write_all(&close_frame(&error)).await?;
    }
    to_client.flush().await
}

/// Reads up to the client's Close, and passes it all on for as long as the handler takes it.
async fn pass_reply(
    mut from_client: impl AsyncRead + Unpin,
    mut to_handler: impl AsyncWrite + Unpin,
    mut received: FrameScanner,
) {
    let (mut buffer, mut is_taking) = (vec![0; BUFFER], true);
    while !received.has_closed()
        && let Ok(length @ 1..) = from_client.read(&mut buffer).await
    {
        let bytes = &buffer[..length];
        received.scan(bytes);
        is_taking = is_taking
            && matches!(timeout(HANDLER_PATIENCE, to_handler.write_all(bytes)).await, Ok(Ok(())));
    }
    let _ = to_handler.shutdown().await;
}

fn pipe(replacement: Option<&mut DuplexStream>) -> io::Result<Pin<&mut DuplexStream>> {
    replacement.map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
}

impl<T: AsyncRead + Unpin> AsyncRead for HandlerEnd<T> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.listen(Direction::Read, cx);
        let direct = self.0.with(|socket| {
            let before = buf.filled().len();
            ready!(Pin::new(&mut socket.io).poll_read(cx, buf))?;
            socket.received.scan(&buf.filled()[before..]);
            Poll::Ready(Ok(()))
        });
        direct.unwrap_or_else(|replacement| pipe(replacement)?.poll_read(cx, buf))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for HandlerEnd<T> {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.listen(Direction::Write, cx);
        let direct = self.0.with(|socket| {
            let written = ready!(Pin::new(&mut socket.io).poll_write(cx, buf))?;
            socket.sent.scan(&buf[..written]);
            Poll::Ready(Ok(written))
        });
        direct.unwrap_or_else(|replacement| pipe(replacement)?.poll_write(cx, buf))
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.listen(Direction::Write, cx);
        let direct = self.0.with(|socket| Pin::new(&mut socket.io).poll_flush(cx));
        direct.unwrap_or_else(|replacement| pipe(replacement)?.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.listen(Direction::Write, cx);
        let direct = self.0.with(|socket| Pin::new(&mut socket.io).poll_shutdown(cx));
        direct.unwrap_or_else(|replacement| pipe(replacement)?.poll_shutdown(cx))
    }
}
