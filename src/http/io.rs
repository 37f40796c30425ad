//! A connection that can be cut from outside.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use crate::registry::Listener;

/// A connection whose reads and writes all fail once its [`Connections`](super::Connections) are cut.
#[pin_project]
#[derive(Debug)]
pub struct Connection<T> {
    #[pin]
    io: T,
    // One for each direction, since the two halves may belong to different tasks.
    reader_cut: Listener,
    writer_cut: Listener,
    _counted: watch::Receiver<()>,
}

impl<T> Connection<T> {
    pub(super) fn new(io: T, cut: &Listener, counted: watch::Receiver<()>) -> Self {
        Self { io, reader_cut: cut.clone(), writer_cut: cut.clone(), _counted: counted }
    }

    /// The connection that this wraps.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    #[inline]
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
        Poll::Ready(()) => Err(io::Error::new(io::ErrorKind::ConnectionAborted, "cut at shutdown")),
    }
}

impl<T: AsyncRead> AsyncRead for Connection<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        fail_if_cut(this.reader_cut, cx)?;
        this.io.poll_read(cx, buf)
    }
}

impl<T: AsyncWrite> AsyncWrite for Connection<T> {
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

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer(cx)?.poll_shutdown(cx)
    }
}
