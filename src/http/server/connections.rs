//! One server's connections: waiting for them, and cutting the rest.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use futures_util::Stream;
use pin_project::pin_project;
use tokio::sync::watch;
use tokio::time::timeout;

use super::io::Connection;
use crate::manager::ShutdownManager;
use crate::registry::{Event, Listener, catch_panic};
use crate::scope::ShutdownReport;

/// The tasks of cut connections get this long to drop their streams, so that the report shows them gone.
const SETTLING: Duration = Duration::from_millis(50);

/// The connections of one server. Clones are handles to the same set.
///
/// A stream whose client has stopped reading is never polled, so closing it does not end it. Only
/// failing the connection does. The [module](crate::http) has an example.
#[derive(Clone, Debug)]
pub struct Connections {
    manager: ShutdownManager,
    cut: Arc<Event>,
    /// It has listened from the start, so a connection made after the cut is cut too.
    cut_listener: Listener,
    /// Each connection holds a receiver.
    open: watch::Sender<()>,
}

impl Connections {
    /// An empty set, to be flushed at this manager's shutdown.
    #[must_use]
    pub fn new(manager: &ShutdownManager) -> Self {
        manager.as_scope().set_cuts_at_the_end();
        let cut = Arc::<Event>::default();
        Self {
            manager: manager.clone(),
            cut_listener: cut.listen(),
            cut,
            open: watch::Sender::new(()),
        }
    }

    /// Adds one connection, for an accept loop of your own.
    ///
    /// With TLS, wrap the stream that the handshake gives you, and not the socket under it. An
    /// HTTP/2 client must be waited for until it hangs up, and encrypted input could be either
    /// version, so an idle HTTP/1.1 client would take the whole flush timeout too.
    pub fn wrap<T>(&self, io: T) -> Connection<T> {
        Connection::new(io, self.manager.as_scope(), &self.cut_listener, self.open.subscribe())
    }

    /// Adds every connection of an axum listener, or of a stream of connections such as tonic takes.
    pub fn listener<L>(&self, listener: L) -> Incoming<L> {
        Incoming { listener, connections: self.clone() }
    }

    /// Waits for the manager's shutdown, and then until the connections have closed and the streams
    /// are released. At the [flush timeout](crate::Builder::flush_timeout) it cuts what is left, but
    /// not before the grace period is over.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn flush(&self) -> ShutdownReport {
        self.flush_after(async {}).await
    }

    /// `accepting` resolves when no more connections can be added.
    pub(super) async fn flush_after(&self, accepting: impl Future<Output = ()>) -> ShutdownReport {
        self.manager.flush(async { (accepting.await, self.open.closed().await).1 }).await;
        let connections_cut = self.open.receiver_count();
        self.cut();
        if connections_cut > 0 {
            catch_panic(|| {
                tracing::warn!(connections_cut, "cut the connections that did not close in time")
            });
            let gone = async { (self.open.closed().await, self.manager.released().await) };
            let _ = timeout(SETTLING, gone).await;
        }
        ShutdownReport { connections_cut, ..self.manager.last_report() }
    }

    pub(super) fn cut(&self) {
        self.cut.wake_by_ref();
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(crate) fn manager(&self) -> &ShutdownManager {
        &self.manager
    }
}

/// A listener whose connections belong to a set of [`Connections`].
#[pin_project]
#[derive(Debug)]
#[must_use]
pub struct Incoming<L> {
    #[pin]
    pub(crate) listener: L,
    pub(crate) connections: Connections,
}

impl<L: Stream<Item = Result<T, E>>, T, E> Stream for Incoming<L> {
    type Item = Result<Connection<T>, E>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        this.listener.poll_next(cx).map_ok(|io| this.connections.wrap(io))
    }
}
