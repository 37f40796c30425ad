//! An HTTP/1 connection that has become a WebSocket, whichever library has upgraded it.
//!
//! We follow the frames that the handler writes, so that a Close frame can go in between two of its
//! messages. What the handler reads is none of our business.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, ReadHalf, WriteHalf};

use crate::http::format::websocket::{FrameScanner, close_frame, is_control_frame};
use crate::http::layer::Record;
use crate::http::server::io::Connection;
use crate::http::server::linger::{Linger, SILENCE};
use crate::http::server::websocket::{self, HandlerEnd, Reader, Writer};
use crate::scope::ShutdownInProgress;

/// The handler's side.
pub(super) struct Upgraded<T> {
    socket: HandlerEnd<ReadHalf<Connection<T>>, Frames<T>>,
    /// The frames that the handler has written after our Close.
    discarded: FrameScanner,
}

struct Frames<T> {
    io: WriteHalf<Connection<T>>,
    sent: FrameScanner,
}

impl<T: AsyncRead + AsyncWrite + Send + 'static> Upgraded<T> {
    /// Also starts the task that closes the socket.
    pub(super) fn new(io: Connection<T>, record: Arc<Record>) -> Self {
        let cut = io.until_cut();
        let (reader, io) = tokio::io::split(io);
        let (socket, closer) =
            websocket::share(reader, Frames { io, sent: FrameScanner::default() });
        tokio::spawn(closer.run(record, cut));
        Self { socket, discarded: FrameScanner::default() }
    }
}

impl<T> Upgraded<T> {
    /// A message fails, so that the handler knows that it was not sent. A control frame is swallowed,
    /// because the handler's library answers the client's Close and its pings by itself.
    fn write_after_close(&mut self, buf: &[u8]) -> io::Result<usize> {
        for (at, &byte) in buf.iter().enumerate() {
            if self.discarded.is_between_messages() && !is_control_frame(byte) {
                return if at == 0 { Err(closed()) } else { Ok(at) };
            }
            self.discarded.scan(&[byte]);
        }
        Ok(buf.len())
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the WebSocket has been closed for a shutdown")
}

impl<T: AsyncRead> AsyncRead for Upgraded<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read =
            self.socket.halves.reader.poll_with(cx, |io, cx| Pin::new(io).poll_read(cx, buf));
        read.map(|read| read.unwrap_or_else(|| Err(closed())))
    }
}

impl<T: AsyncWrite + AsyncRead> AsyncWrite for Upgraded<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let halves = &self.socket.halves;
        let written = ready!(halves.writer.poll_with(cx, |Frames { io, sent }, cx| {
            let allowed = match halves.is_closing() {
                true if sent.is_between_messages() => return Poll::Ready(None),
                true => sent.clone().scan(buf).unwrap_or(buf.len()),
                false => buf.len(),
            };
            let written = ready!(Pin::new(io).poll_write(cx, &buf[..allowed]));
            Poll::Ready(Some(written.inspect(|&written| _ = sent.scan(&buf[..written]))))
        }));
        Poll::Ready(written.flatten().unwrap_or_else(|| self.write_after_close(buf)))
    }

    /// Once we have the writing half, we flush and close it ourselves.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed =
            self.socket.halves.writer.poll_with(cx, |it, cx| Pin::new(&mut it.io).poll_flush(cx));
        flushed.map(|flushed| flushed.unwrap_or(Ok(())))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let closed = self
            .socket
            .halves
            .writer
            .poll_with(cx, |it, cx| Pin::new(&mut it.io).poll_shutdown(cx));
        closed.map(|closed| closed.unwrap_or(Ok(())))
    }
}

// A write fails only if the client has gone, and then there is nobody to tell.
impl<T: AsyncRead + AsyncWrite + Send> Writer for Frames<T> {
    fn is_between_messages(&self) -> bool {
        self.sent.is_between_messages()
    }

    async fn send_close(&mut self, error: &ShutdownInProgress) {
        if !self.sent.has_closed() {
            let _ = self.io.write_all(&close_frame(error)).await;
        }
        let _ = self.io.flush().await;
    }

    async fn finish(&mut self) {
        let _ = self.io.shutdown().await;
    }
}

impl<T: AsyncRead + Send> Reader for ReadHalf<Connection<T>> {
    async fn discard_the_rest(&mut self) {
        // The flush timeout is running, and sets the limit.
        let mut linger = Linger::new(Duration::MAX, SILENCE, SILENCE);
        poll_fn(|cx| linger.poll(Pin::new(self), cx)).await;
    }
}
