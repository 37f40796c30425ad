//! The connection as hyper sees it, and after an upgrade as the handler does.

use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::hang_up::HangUpWatch;
use super::websocket::{self, HandlerEnd, WebSocket};
use crate::http::server::Connection;
use crate::http::server::activity::Activity;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// What the connection's task gets back.
pub(super) enum Returned<T> {
    /// Nobody else will use it.
    Dropped(Box<Connection<T>>),
    WebSocket(Box<WebSocket<T>>),
}

pub(super) struct Socket<T> {
    state: State<T>,
    activity: Arc<Activity>,
    /// What is left of the preface, while the input matches it.
    preface: &'static [u8],
    /// Absent if hyper watches for itself.
    hang_up: Option<HangUpWatch>,
}

enum State<T> {
    Http(Box<Connection<T>>, oneshot::Sender<Returned<T>>),
    WebSocket(Box<HandlerEnd<T>>),
    Gone,
}

impl<T> Socket<T> {
    pub(super) fn new(
        io: Box<Connection<T>>,
        activity: Arc<Activity>,
        hang_up: Option<HangUpWatch>,
    ) -> (Self, oneshot::Receiver<Returned<T>>) {
        let (give_back, returned) = oneshot::channel();
        let state = State::Http(io, give_back);
        (Self { state, activity, preface: HTTP2_PREFACE, hang_up }, returned)
    }

    #[inline]
    fn note_read(&mut self, bytes: &[u8]) {
        let connection = self.activity.http1();
        connection.has_read.set(true);
        connection.is_at_eof.set(bytes.is_empty());
        if !self.preface.is_empty() {
            let rest = self.preface.strip_prefix(&bytes[..bytes.len().min(self.preface.len())]);
            connection.is_http2.set(rest.is_some_and(<[u8]>::is_empty));
            self.preface = rest.unwrap_or_default();
        }
    }
}

/// Calls a method of whichever stream the socket is now.
macro_rules! forward {
    ($socket:ident.$method:ident($($argument:expr),*)) => {
        match &mut $socket.state {
            State::Http(io, _) => Pin::new(&mut **io).$method($($argument),*),
            State::WebSocket(end) => Pin::new(&mut **end).$method($($argument),*),
            State::Gone => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    };
}

/// Each of hyper's turns ends in a flush or in a write that must wait, so those are where we look.
impl<T: AsyncRead + Unpin> Socket<T> {
    #[inline]
    fn look_for_hang_up(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match (&mut self.state, &mut self.hang_up, self.activity.http1()) {
            (State::Http(io, _), Some(watch), connection) if connection.has_open_request() => {
                watch.look(connection, Pin::new(io), cx)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn look_if_stalled<O>(
        &mut self,
        polled: Poll<io::Result<O>>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<O>> {
        if polled.is_pending() {
            self.look_for_hang_up(cx)?;
        }
        polled
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Socket<T> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // An empty read would look like the end of the input, or wait while we hold a byte.
        if buf.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let before = buf.filled().len();
        match self.hang_up.as_mut().and_then(|watch| watch.unread.take()) {
            Some(byte) => buf.put_slice(&[byte]),
            None => ready!(forward!(self.poll_read(cx, buf)))?,
        }
        self.note_read(&buf.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Socket<T> {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = forward!(self.poll_write(cx, buf));
        self.look_if_stalled(written, cx)
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = forward!(self.poll_write_vectored(cx, bufs));
        self.look_if_stalled(written, cx)
    }

    fn is_write_vectored(&self) -> bool {
        matches!(&self.state, State::Http(io, _) if io.is_write_vectored())
    }

    /// hyper calls this when it has written all that it had.
    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = forward!(self.poll_flush(cx));
        ready!(self.look_if_stalled(flushed, cx))?;
        if let Some(ticket) = self.activity.http1().flushed(cx)
            && let State::Http(io, give_back) = mem::replace(&mut self.state, State::Gone)
        {
            let unread = self.hang_up.as_ref().and_then(|watch| watch.unread);
            let (websocket, handler_end) = websocket::begin(io, unread.as_slice(), ticket);
            let _ = give_back.send(Returned::WebSocket(Box::new(websocket)));
            self.state = State::WebSocket(Box::new(handler_end));
        }
        Poll::Ready(self.look_for_hang_up(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}

impl<T> Drop for Socket<T> {
    fn drop(&mut self) {
        if let State::Http(io, give_back) = mem::replace(&mut self.state, State::Gone) {
            let _ = give_back.send(Returned::Dropped(io));
        }
    }
}
