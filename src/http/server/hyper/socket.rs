//! The connection as hyper sees it, and after an upgrade as the handler does.

use std::any::Any;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper_util::rt::TokioExecutor;
use hyper_util::server::conn::auto::Builder;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::activity::Activity;
use super::upgraded::Upgraded;
use crate::http::server::io::{Connection, Protocol};
use crate::http::server::linger::{Linger, SILENCE};

pub(super) struct Socket<T: 'static> {
    io: Io<T>,
    activity: Arc<Activity>,
    /// The user's choice, if only one protocol is allowed. hyper-util ignores that setting on a
    /// connection that may be upgraded.
    must_be_http2: Option<bool>,
    lingering: Option<Box<Linger>>,
}

enum Io<T> {
    Plain(Box<Connection<T>>),
    WebSocket(Box<Upgraded<T>>),
    /// It is this only while it changes from the first to the second.
    Gone,
}

/// Calls a method of whichever stream the socket is now.
macro_rules! forward {
    ($socket:ident.$method:ident($($argument:expr),*)) => {
        match &mut $socket.io {
            Io::Plain(io) => Pin::new(&mut **io).$method($($argument),*),
            Io::WebSocket(io) => Pin::new(&mut **io).$method($($argument),*),
            Io::Gone => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    };
}

impl<T> Socket<T> {
    pub(super) fn new(
        io: Connection<T>,
        activity: Arc<Activity>,
        builder: &Builder<TokioExecutor>,
    ) -> Self {
        let (http1, http2) = (builder.is_http1_available(), builder.is_http2_available());
        Self {
            io: Io::Plain(Box::new(io)),
            activity,
            must_be_http2: (http1 != http2).then_some(http2),
            lingering: None,
        }
    }

    /// Fails if the client speaks a protocol that is not allowed.
    fn note_input(&self) -> io::Result<()> {
        let Io::Plain(io) = &self.io else { return Ok(()) };
        let is_http2 = io.protocol == Protocol::Http2;
        self.activity.state.lock().note_input(is_http2);
        if self.must_be_http2 == Some(!is_http2) && !matches!(io.protocol, Protocol::Unknown(_)) {
            let message = "this version of HTTP is turned off";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(())
    }

    fn tcp(&self) -> Option<SockRef<'_>> {
        let Io::Plain(io) = &self.io else { return None };
        (io.get_ref() as &dyn Any).downcast_ref::<TcpStream>().map(SockRef::from)
    }

    /// Makes the end of the last streamed response leave in one packet with our close. That response
    /// has not said `Connection: close`, so a client that saw its end first would send another request.
    fn hold_back_last_chunk(&self) {
        let state = self.activity.state.lock();
        if state.is_streamed && state.is_last_request {
            #[cfg(target_os = "linux")]
            let _ = self.tcp().map(|tcp| tcp.set_tcp_cork(true));
        }
    }

    /// How an HTTP/1 connection waits for its client to stop sending, if it should. While the server
    /// runs it does not, as under axum.
    fn linger(&self) -> Option<Box<Linger>> {
        let Io::Plain(io) = &self.io else { return None };
        let is_open = io.scope().stage().is_open();
        let state = self.activity.state.lock();
        let first = if state.may_be_uploading { SILENCE } else { Duration::ZERO };
        (!is_open && !state.is_http2 && !state.is_upgraded)
            .then(|| Box::new(Linger::new(io.scope().policy().flush_timeout, first, SILENCE)))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> AsyncRead for Socket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(forward!(self.poll_read(cx, buf)))?;
        Poll::Ready(if buf.filled().len() > before { self.note_input() } else { Ok(()) })
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> AsyncWrite for Socket<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.hold_back_last_chunk();
        forward!(self.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.hold_back_last_chunk();
        forward!(self.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        matches!(&self.io, Io::Plain(io) if io.is_write_vectored())
    }

    /// hyper calls this when it has written all that it had.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(forward!(self.poll_flush(cx)))?;
        if let Some(record) = self.activity.note_flush()
            && let Io::Plain(io) = mem::replace(&mut self.io, Io::Gone)
        {
            self.io = Io::WebSocket(Box::new(Upgraded::new(*io, record)));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.lingering.is_none() {
            ready!(forward!(self.poll_shutdown(cx)))?;
            self.lingering = self.linger();
        }
        match &mut *self {
            Self { io: Io::Plain(io), lingering: Some(linger), .. } => {
                linger.poll(Pin::new(io), cx).map(Ok)
            }
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl<T> Drop for Socket<T> {
    fn drop(&mut self) {
        // To an HTTP/1.0 client, such as an older nginx, an orderly close means "complete". With no
        // time to linger, the system closes with a reset instead.
        if self.activity.state.lock().is_undelimited {
            let _ = self.tcp().map(|tcp| tcp.set_linger(Some(Duration::ZERO)));
        }
    }
}
