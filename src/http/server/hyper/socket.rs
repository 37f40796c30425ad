//! The connection as hyper sees it, and after an upgrade as the handler does.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::websocket::{self, HandlerEnd, WebSocket};
use crate::http::server::Connection;
use crate::http::server::activity::Activity;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Up to this length, copying a write's pieces together costs less than having the system gather them.
const LONGEST_JOINED: usize = 4096;

thread_local!(static JOINED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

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
    ) -> (Self, oneshot::Receiver<Returned<T>>) {
        let (give_back, returned) = oneshot::channel();
        (Self { state: State::Http(io, give_back), activity, preface: HTTP2_PREFACE }, returned)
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

impl<T: AsyncRead + Unpin> AsyncRead for Socket<T> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(forward!(self.poll_read(cx, buf)))?;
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
        forward!(self.poll_write(cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|piece| piece.len()).sum::<usize>() > LONGEST_JOINED {
            return forward!(self.poll_write_vectored(cx, bufs));
        }
        let mut joined = JOINED.take();
        joined.clear();
        bufs.iter().for_each(|piece| joined.extend_from_slice(piece));
        let written = forward!(self.poll_write(cx, &joined));
        JOINED.set(joined);
        written
    }

    fn is_write_vectored(&self) -> bool {
        matches!(&self.state, State::Http(io, _) if io.is_write_vectored())
    }

    /// hyper calls this when it has written all that it had.
    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(forward!(self.poll_flush(cx)))?;
        if let Some(ticket) = self.activity.http1().flushed(cx)
            && let State::Http(io, give_back) = mem::replace(&mut self.state, State::Gone)
        {
            let (websocket, handler_end) = websocket::begin(io, ticket);
            let _ = give_back.send(Returned::WebSocket(Box::new(websocket)));
            self.state = State::WebSocket(Box::new(handler_end));
        }
        Poll::Ready(Ok(()))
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
