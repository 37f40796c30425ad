//! Closes a connection so that its client gets the last bytes, and can tell if it was cut.

use std::any::Any;
use std::time::Duration;

use futures_util::FutureExt;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use crate::http::server::Connection;
use crate::http::server::activity::Activity;

/// A client that has been silent this long is taken to have stopped sending.
const SILENCE: Duration = Duration::from_secs(1);

/// A reset discards what has not been sent yet, so the last bytes get this long first.
const BEFORE_RESET: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Closer {
    Hyper,
    /// Because the client was idle, slow or stalled.
    Us,
}

pub(super) async fn close<T>(mut io: Box<Connection<T>>, activity: &Activity, closer: Closer)
where
    T: AsyncRead + AsyncWrite + Unpin + 'static,
{
    let connection = activity.http1();
    if connection.is_undelimited.get() {
        // To an HTTP/1.0 client, such as nginx by default, an orderly close means "complete". Under
        // TLS, the missing close_notify says what a reset says here.
        if let Some(tcp) = (io.get_ref() as &dyn Any).downcast_ref::<TcpStream>() {
            let _ = SockRef::from(tcp).set_linger(Some(Duration::ZERO));
            let _ = timeout(BEFORE_RESET, activity.connections.until_cut()).await;
        }
        return;
    }
    // An HTTP/2 connection has lingered already, if it needed to.
    if connection.is_http2.get() || connection.is_cut.get() || connection.is_at_eof.get() {
        return;
    }
    let limit = activity.scope().policy().flush_timeout;
    tokio::select! {
        () = linger(&mut io, closer == Closer::Hyper) => {}
        () = sleep(limit) => {}
    }
}

/// Closes our half, and discards input until the client closes its own or falls silent. Input that
/// reaches a closed socket resets the connection, and what was still to be sent is lost.
async fn linger(io: &mut (impl AsyncRead + AsyncWrite + Unpin), mut may_be_sending: bool) {
    if io.shutdown().await.is_err() {
        return;
    }
    let mut discarded = vec![0; 8192];
    loop {
        let read = match may_be_sending {
            true => timeout(SILENCE, io.read(&mut discarded)).await.ok(),
            false => unconstrained(io.read(&mut discarded)).now_or_never(),
        };
        let Some(Ok(1..)) = read else { return };
        may_be_sending = true;
    }
}
