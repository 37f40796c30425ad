//! Listeners as streams of connections, and what to do when one fails.

use std::any::TypeId;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::BoxError;
use crate::registry::contain;

/// The pause after a failure doubles up to this. It is short because any client can make a TLS
/// listener fail, and so delay the next.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// What the public `Listener` traits stand for. Nobody outside can name it.
mod sealed {
    use super::*;

    pub trait Sealed<Kind>: 'static {
        type Io: AsyncRead + AsyncWrite + Unpin + Send + 'static;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static;
    }

    // Coherence cannot tell that a socket will never be a stream, so each has a kind.
    #[derive(Debug)]
    pub enum Socket {}
    #[derive(Debug)]
    pub enum Streamed {}

    impl Sealed<Socket> for TcpListener {
        type Io = TcpStream;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static {
            let with_nodelay = |(io, _): (TcpStream, _)| {
                // It fails only if the client has gone, which the first read will say.
                let _ = io.set_nodelay(true);
                io
            };
            stream::poll_fn(move |cx| self.poll_accept(cx).map(Some))
                .map_ok(with_nodelay)
                .err_into()
        }
    }

    #[cfg(unix)]
    impl Sealed<Socket> for tokio::net::UnixListener {
        type Io = tokio::net::UnixStream;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static {
            stream::poll_fn(move |cx| self.poll_accept(cx).map(Some))
                .map_ok(|(io, _)| io)
                .err_into()
        }
    }

    impl<S, Io, E> Sealed<Streamed> for S
    where
        S: Stream<Item = Result<Io, E>> + Send + 'static,
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        type Io = Io;

        fn into_incoming(self) -> impl Stream<Item = Result<Io, BoxError>> + Send + 'static {
            self.err_into()
        }
    }
}

pub(crate) use self::sealed::Sealed;

/// Whether connections of this type may have had a handshake before the listener yields them.
pub(crate) fn may_shake_hands<Io: 'static>() -> bool {
    #[cfg(unix)]
    if TypeId::of::<Io>() == TypeId::of::<tokio::net::UnixStream>() {
        return false;
    }
    TypeId::of::<Io>() != TypeId::of::<TcpStream>()
}

/// Logs failures and pauses after them. A process with no descriptors left fails every accept at
/// once, and would spin.
pub(crate) fn retrying<Io: Send>(
    incoming: impl Stream<Item = Result<Io, BoxError>> + Send,
) -> impl Stream<Item = Io> + Send {
    stream::unfold(Box::pin(incoming), |mut incoming| async move {
        let mut pause = Duration::from_millis(1);
        for failures in 1_u64.. {
            match incoming.next().await? {
                Ok(io) => return Some((io, incoming)),
                Err(error) if failures.is_power_of_two() => {
                    contain(|| tracing::warn!(%error, failures, "cannot accept a connection"));
                }
                Err(_) => {}
            }
            // One failure is most likely one client's, and the rest of the backlog is fine.
            if failures > 1 {
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        None
    })
}
