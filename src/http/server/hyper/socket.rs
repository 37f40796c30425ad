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
use crate::http::server::linger::Expected;

pub(super) struct Socket<T: 'static> {
    io: Io<T>,
    activity: Arc<Activity>,
    /// The user's choice, if only one protocol is allowed. hyper-util ignores that setting on a
    /// connection that may be upgraded.
    must_be_http2: Option<bool>,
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
        }
    }

    /// Fails if the client speaks a protocol that is not allowed.
    fn note_input(&self) -> io::Result<()> {
        let Io::Plain(io) = &self.io else { return Ok(()) };
        let is_http2 = io.protocol == Protocol::Http2;
        self.activity.with_state(|state| state.note_input(is_http2));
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
    /// may not have said `Connection: close`, so a client that saw its end first would send another request.
    fn hold_back_last_chunk(&self) {
        if self.activity.with_state(|state| state.is_writing_its_last_chunk()) {
            #[cfg(target_os = "linux")]
            if let Some(tcp) = self.tcp() {
                let _ = tcp.set_tcp_cork(true);
            }
        }
    }

    /// An HTTP/1 client is not waited for while the server runs, as under axum.
    fn expected_after_close(&self) -> Expected {
        let is_running = self.activity.port.scope.stage().is_open();
        self.activity.with_state(|state| {
            if state.is_http2() {
                Expected::WindowUpdates
            } else if is_running || state.is_upgraded() {
                Expected::Nothing
            } else if state.may_be_uploading() {
                Expected::RestOfAnUpload
            } else {
                Expected::WhatHasArrived
            }
        })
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
        let written = ready!(forward!(self.poll_write(cx, buf)));
        self.activity.note_write();
        Poll::Ready(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.hold_back_last_chunk();
        let written = ready!(forward!(self.poll_write_vectored(cx, bufs)));
        self.activity.note_write();
        Poll::Ready(written)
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
        let expected = self.expected_after_close();
        match &mut self.io {
            Io::Plain(io) => Pin::new(&mut **io).poll_close(expected, cx),
            _ => forward!(self.poll_shutdown(cx)),
        }
    }
}

impl<T> Drop for Socket<T> {
    fn drop(&mut self) {
        // To an HTTP/1.0 client, such as an older nginx, an orderly close means "complete". With no
        // time to linger, the system closes with a reset instead.
        if self.activity.with_state(|state| state.would_look_complete())
            && let Some(tcp) = self.tcp()
        {
            let _ = tcp.set_linger(Some(Duration::ZERO));
        }
    }
}
