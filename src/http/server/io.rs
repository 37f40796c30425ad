//! A connection that can be cut from outside, and that closes without losing its last bytes.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};

use crate::manager::ShutdownManager;
use crate::registry::Listener;

/// How HTTP/2 begins, and how TLS does, which may have HTTP/2 inside.
const HTTP2_OPENINGS: [&[u8]; 2] = [b"PRI", &[0x16]];

/// Up to this length, copying a write's pieces together costs less than having the system gather them.
const LONGEST_JOINED: usize = 4096;

thread_local!(static JOINED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// A connection whose reads and writes all fail once its [`Connections`](super::Connections) are cut.
#[pin_project]
#[derive(Debug)]
pub struct Connection<T> {
    #[pin]
    io: T,
    // One for each direction, since the two halves may belong to different tasks.
    reader_cut: Listener,
    writer_cut: Listener,
    /// Unknown until the client has said something.
    may_be_http2: Option<bool>,
    /// Present once our half is closed and the client's is awaited.
    lingering: Option<Pin<Box<Sleep>>>,
    manager: ShutdownManager,
    _counted: watch::Receiver<()>,
    /// Whatever should last exactly as long as the connection.
    #[cfg(feature = "tonic")]
    companion: Option<Box<dyn Companion>>,
}

#[cfg(feature = "tonic")]
pub(super) trait Companion: std::fmt::Debug + Send + Sync {}

#[cfg(feature = "tonic")]
impl<T: std::fmt::Debug + Send + Sync> Companion for T {}

impl<T> Connection<T> {
    pub(super) fn new(
        io: T,
        manager: &ShutdownManager,
        cut: &Listener,
        counted: watch::Receiver<()>,
    ) -> Self {
        Self {
            io,
            reader_cut: cut.clone(),
            writer_cut: cut.clone(),
            may_be_http2: None,
            lingering: None,
            manager: manager.clone(),
            _counted: counted,
            #[cfg(feature = "tonic")]
            companion: None,
        }
    }

    /// The connection that this wraps.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    #[cfg(feature = "tonic")]
    pub(super) fn keep_alive(&mut self, companion: Box<dyn Companion>) {
        self.companion = Some(companion);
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
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        fail_if_cut(this.reader_cut, cx)?;
        let before = buf.filled().len();
        ready!(this.io.poll_read(cx, buf))?;
        this.may_be_http2.get_or_insert_with(|| {
            let first = &buf.filled()[before..];
            HTTP2_OPENINGS.iter().any(|opening| first.starts_with(opening))
        });
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite> AsyncWrite for Connection<T> {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer(cx)?.poll_write(cx, buf)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let io = self.writer(cx)?;
        if let [only] = bufs {
            return io.poll_write(cx, only);
        }
        if bufs.iter().map(|piece| piece.len()).sum::<usize>() > LONGEST_JOINED {
            return io.poll_write_vectored(cx, bufs);
        }
        let mut joined = JOINED.take();
        joined.clear();
        bufs.iter().for_each(|piece| joined.extend_from_slice(piece));
        let written = io.poll_write(cx, &joined);
        JOINED.set(joined);
        written
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer(cx)?.poll_flush(cx)
    }

    /// An HTTP/2 client sends window updates as it reads. One that reaches a closed socket resets
    /// the connection, and the last messages and statuses are lost. So once draining has begun, this
    /// discards input until the client has closed too. An HTTP/1 client reads in silence, and may
    /// leave an idle connection open, so it is not waited for.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.lingering.is_none() {
            ready!(self.as_mut().writer(cx)?.poll_shutdown(cx))?;
            if self.may_be_http2 != Some(true) || self.manager.stage().is_open() {
                return Poll::Ready(Ok(()));
            }
        }
        let mut this = self.project();
        fail_if_cut(this.writer_cut, cx)?;
        let limit = this.manager.as_scope().policy().flush_timeout;
        let out_of_time = this.lingering.get_or_insert_with(|| Box::pin(sleep(limit)));
        let mut discarded = [0; 1024];
        while out_of_time.as_mut().poll(cx).is_pending() {
            let mut input = ReadBuf::new(&mut discarded);
            if ready!(this.io.as_mut().poll_read(cx, &mut input)).is_err()
                || input.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
