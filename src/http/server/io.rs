//! A connection that can be cut from outside, and that closes without losing its last bytes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use super::cut::{Cut, ServerCut};
use super::linger::{Expected, Linger};
use crate::registry::Listener;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const TLS_HANDSHAKE: u8 = 0x16;

/// What a client's first bytes say that it speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    /// So far they are this much of HTTP/2's preface.
    Unknown(usize),
    Http1,
    Http2,
    /// It may have either inside.
    Tls,
}

impl Protocol {
    #[inline]
    fn learn(&mut self, input: &[u8]) {
        let Self::Unknown(matched) = *self else { return };
        let rest = &HTTP2_PREFACE[matched..];
        *self = match input {
            [TLS_HANDSHAKE, ..] if matched == 0 => Self::Tls,
            _ if input.starts_with(rest) => Self::Http2,
            _ if rest.starts_with(input) => Self::Unknown(matched + input.len()),
            _ => Self::Http1,
        };
    }
}

/// A connection whose reads and writes all fail once its [`Connections`](super::Connections) are cut.
#[pin_project]
#[derive(Debug)]
pub struct Connection<T> {
    #[pin]
    io: T,
    // There is one for each direction, since the two halves may belong to different tasks.
    reader_cut: Listener,
    writer_cut: Listener,
    pub(super) protocol: Protocol,
    /// Present once our half is closed and the client's is awaited.
    lingering: Option<Box<Linger>>,
    cut: Arc<Cut>,
    _server_cut: Listener,
    _counted: watch::Receiver<()>,
}

impl<T> Connection<T> {
    pub(super) fn new(io: T, server: &Arc<ServerCut>, counted: watch::Receiver<()>) -> Self {
        let cut = Cut::new(server);
        Self {
            io,
            reader_cut: cut.listen(),
            writer_cut: cut.listen(),
            protocol: Protocol::Unknown(0),
            lingering: None,
            _server_cut: cut.follow_the_server(),
            cut,
            _counted: counted,
        }
    }

    /// The connection that this wraps.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    #[cfg(feature = "hyper")]
    pub(super) fn cut(&self) -> &Arc<Cut> {
        &self.cut
    }

    /// Fires when the connection is cut.
    #[cfg(feature = "hyper")]
    pub(super) fn until_cut(&self) -> Listener {
        self.reader_cut.clone()
    }

    fn writer(self: Pin<&mut Self>, cx: &mut Context<'_>) -> io::Result<Pin<&mut T>> {
        let this = self.project();
        fail_if_cut(this.writer_cut, cx).map(|()| this.io)
    }
}

/// Also asks for a wake-up, even if the operation then succeeds. A task that goes on to wait for
/// something else, such as a handler or a flow-control window, must still hear of the cut.
#[inline]
fn fail_if_cut(cut: &mut Listener, cx: &mut Context<'_>) -> io::Result<()> {
    match cut.poll_fired(cx) {
        Poll::Pending => Ok(()),
        Poll::Ready(()) => Err(was_cut()),
    }
}

#[cold]
fn was_cut() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "cut at shutdown")
}

impl<T: AsyncRead> AsyncRead for Connection<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        fail_if_cut(this.reader_cut, cx)?;
        let before = buf.filled().len();
        ready!(this.io.poll_read(cx, buf))?;
        this.protocol.learn(&buf.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite> AsyncWrite for Connection<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer(cx)?.poll_flush(cx)
    }

    /// An HTTP/2 client sends window updates as it reads. One that reaches a closed socket resets
    /// the connection, and the last messages and statuses are lost. So this discards input until the
    /// client has closed too. An HTTP/1 client reads in silence, and may leave an idle connection open,
    /// so it is not waited for.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let expected = match self.protocol {
            Protocol::Unknown(0) | Protocol::Http1 => Expected::Nothing,
            Protocol::Unknown(_) | Protocol::Http2 | Protocol::Tls => Expected::WindowUpdates,
        };
        self.poll_close(expected, cx)
    }
}

impl<T: AsyncRead + AsyncWrite> Connection<T> {
    /// Closes our half, and lingers for what the client is `expected` to send.
    pub(super) fn poll_close(
        mut self: Pin<&mut Self>,
        expected: Expected,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if self.lingering.is_none() {
            ready!(self.as_mut().writer(cx)?.poll_shutdown(cx))?;
            let linger = Linger::new(expected, self.cut.scope().policy().flush_timeout);
            *self.as_mut().project().lingering = linger;
        }
        let this = self.project();
        let Some(linger) = this.lingering else { return Poll::Ready(Ok(())) };
        fail_if_cut(this.writer_cut, cx)?;
        linger.poll(this.io, cx).map(Ok)
    }
}
