//! An HTTP/1 connection that has become a WebSocket, whichever library has upgraded it.
//!
//! We follow the frames that the handler writes, so that a Close frame can go in between two of its
//! messages, and those that it reads, to know when the client has answered.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf, ReadHalf, WriteHalf,
};

use crate::http::format::websocket::{FrameScanner, close_frame, is_control_frame};
use crate::http::layer::Record;
use crate::http::server::io::Connection;
use crate::http::server::websocket::{self, HandlerEnd, Reader, Writer};
use crate::scope::ShutdownInProgress;
use crate::stream::RevocableCell;

/// How much input we keep, after our Close, for a handler that is not reading.
const MOST_KEPT: usize = 64 * 1024;

/// The handler's side.
pub(super) struct Upgraded<T> {
    socket: HandlerEnd<Input<T>, Frames<T>>,
    /// Where the input comes from once we have taken the reading half.
    passed_on: DuplexStream,
    /// The frames that the handler has written after our Close.
    discarded: FrameScanner,
}

struct Input<T> {
    io: ReadHalf<Connection<T>>,
    received: FrameScanner,
    to_handler: DuplexStream,
}

struct Frames<T> {
    io: WriteHalf<Connection<T>>,
    sent: FrameScanner,
}

impl<T: AsyncRead + AsyncWrite + Send + 'static> Upgraded<T> {
    /// Also starts the task that closes the socket.
    pub(super) fn new(io: Connection<T>, record: Record) -> Self {
        let cut = io.until_cut();
        let (reader, writer) = tokio::io::split(io);
        let (to_handler, passed_on) = tokio::io::duplex(MOST_KEPT);
        let (socket, closer) = websocket::share(
            Input { io: reader, received: FrameScanner::default(), to_handler },
            Frames { io: writer, sent: FrameScanner::default() },
        );
        tokio::spawn(closer.run(record, cut));
        Self { socket, passed_on, discarded: FrameScanner::default() }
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
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let read = ready!(self.socket.halves.reader.poll_with(cx, |input, cx| {
            let read = Pin::new(&mut input.io).poll_read(cx, buf);
            input.received.scan(&buf.filled()[before..]);
            read
        }));
        read.map_or_else(|| Pin::new(&mut self.passed_on).poll_read(cx, buf), Poll::Ready)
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

impl<T: AsyncRead + Send> Reader for Input<T> {
    /// We read for the handler, which may be waiting for something else.
    async fn await_close(half: &RevocableCell<Self>, _: impl Future<Output = ()> + Send) {
        let (mut input, mut buffer) = (half.take_when(|_| true).await, vec![0; 4096]);
        while !input.received.has_closed()
            && let Ok(length @ 1..) = input.io.read(&mut buffer).await
        {
            input.received.scan(&buffer[..length]);
            // This fails only if the handler has gone.
            let _ = input.to_handler.write_all(&buffer[..length]).await;
        }
    }
}
