//! Listeners as streams of connections, and what to do when one fails.

use std::any::TypeId;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_stream::wrappers::TcpListenerStream;

use crate::registry::catch_panic;
use crate::scope::BoxError;

/// The pause after a failure doubles up to this. It is short because any client can make a TLS
/// listener fail, and so delay the next.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// It is private so that nobody else can implement the public `Listener` traits, which build on it.
mod private {
    use super::*;

    /// The compiler cannot rule out that a socket will one day be a stream. `Kind` keeps the
    /// implementations for the two apart.
    pub trait IntoIncoming<Kind>: 'static {
        type Io: AsyncRead + AsyncWrite + Unpin + Send + 'static;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static;
    }

    #[derive(Debug)]
    pub enum Socket {}
    #[derive(Debug)]
    pub enum Streamed {}

    impl IntoIncoming<Socket> for TcpListener {
        type Io = TcpStream;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static {
            // Setting it fails only if the client has gone, which the first read will say.
            TcpListenerStream::new(self).inspect_ok(|io| _ = io.set_nodelay(true)).err_into()
        }
    }

    #[cfg(unix)]
    impl IntoIncoming<Socket> for tokio::net::UnixListener {
        type Io = tokio::net::UnixStream;

        fn into_incoming(self) -> impl Stream<Item = Result<Self::Io, BoxError>> + Send + 'static {
            tokio_stream::wrappers::UnixListenerStream::new(self).err_into()
        }
    }

    impl<S, Io, E> IntoIncoming<Streamed> for S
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

pub(crate) use self::private::IntoIncoming;

/// Whether connections of this type may have had a handshake before the listener yields them.
pub(super) fn may_shake_hands<Io: 'static>() -> bool {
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
        let mut failures = 0_u32;
        loop {
            match incoming.next().await? {
                Ok(io) => return Some((io, incoming)),
                Err(error) => {
                    failures = failures.saturating_add(1);
                    pause_after(error, failures).await;
                }
            }
        }
    })
}

async fn pause_after(error: BoxError, failures: u32) {
    if failures.is_power_of_two() {
        catch_panic(|| tracing::warn!(%error, failures, "cannot accept a connection"));
    }
    // One failure is most likely one client's, and the rest of the backlog is fine.
    if let Some(doublings) = failures.checked_sub(2) {
        sleep(Duration::from_millis(2_u64.saturating_pow(doublings)).min(LONGEST_PAUSE)).await;
    }
}
