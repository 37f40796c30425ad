//! One server's connections: waiting for them, and cutting the rest.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{FutureExt, Stream};
use pin_project::pin_project;
use tokio::sync::watch;
use tokio::time::timeout;

use super::cut::ServerCut;
use super::io::Connection;
use crate::manager::ShutdownManager;
use crate::registry::catch_panic;
use crate::schedule::driver;
use crate::scope::{Flushing, ShutdownReport};

/// The tasks of cut connections are waited for until none has let go of anything for this long.
const SETTLING: Duration = Duration::from_millis(50);

/// The connections of one server. Clones are handles to the same set.
///
/// A stream whose client has stopped reading is never polled, so closing it does not end it. Only
/// failing the connection does. The [module](crate::http) has an example.
#[derive(Clone, Debug)]
pub struct Connections {
    manager: ShutdownManager,
    flushing: Arc<Flushing>,
    cut: Arc<ServerCut>,
    /// Each connection holds a receiver.
    open: watch::Sender<()>,
}

impl Connections {
    /// An empty set, to be flushed at this manager's shutdown.
    #[must_use]
    pub fn new(manager: &ShutdownManager) -> Self {
        manager.as_scope().set_cuts_at_the_end();
        Self {
            manager: manager.clone(),
            flushing: Arc::new(manager.as_scope().expect_flush()),
            cut: ServerCut::new(manager.as_scope()),
            open: watch::Sender::new(()),
        }
    }

    /// Adds one connection, for an accept loop of your own.
    ///
    /// With TLS, wrap the stream that the handshake gives you, and not the socket under it. An
    /// HTTP/2 client must be waited for until it hangs up, and encrypted input could be either
    /// version, so an idle HTTP/1.1 client would take the whole flush timeout too.
    pub fn wrap<T>(&self, io: T) -> Connection<T> {
        Connection::new(io, &self.cut, self.open.subscribe())
    }

    /// Adds every connection of an axum listener, or of a stream of connections such as tonic takes.
    pub fn listener<L>(&self, listener: L) -> Incoming<L> {
        Incoming { listener, connections: self.clone() }
    }

    /// Waits for the manager's shutdown, and then until the connections have closed and the streams
    /// are released. At the [flush timeout](crate::Builder::flush_timeout) it cuts what is left, but
    /// not before the grace period is over. Ordinary work has until the
    /// [deadline](crate::Builder::deadline), and its connection has the flush timeout from its end.
    ///
    /// It logs the report: at INFO if the stop was [clean](ShutdownReport::is_clean), and otherwise at WARN.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    pub async fn flush(&self) -> ShutdownReport {
        self.flush_after(async {}).await
    }

    /// `accepting` resolves when no more connections can be added.
    pub(super) async fn flush_after(&self, accepting: impl Future<Output = ()>) -> ShutdownReport {
        let scope = self.manager.as_scope();
        self.manager.flush(accepting.then(|()| self.open.closed())).await;
        scope.note_requests_left();
        let connections_cut = self.cut.cut();
        if connections_cut > 0 {
            catch_panic(|| {
                tracing::warn!(connections_cut, "cut the connections that did not close in time")
            });
            // What is dropped with a connection may spawn a task, such as the bill for a cut answer.
            self.settle().await;
        }
        self.manager.finish_work().await;
        self.flushing.end();
        let (report, scope) = (scope.last_report(), &*scope.policy().name);
        let report = ShutdownReport { connections_cut, ..report };
        catch_panic(|| match report.is_clean() {
            true => tracing::info!(scope, %report, "the server has stopped"),
            false => tracing::warn!(scope, %report, "the server has stopped, and work was lost"),
        });
        report
    }

    /// Waits while the tasks of cut connections drop their streams. A task that never looks at its
    /// connection again must not hold the stop up, so this ends when nothing more is happening.
    async fn settle(&self) {
        let left = || self.open.receiver_count() + self.manager.active();
        loop {
            let before = left();
            let gone = async { (self.open.closed().await, self.manager.released().await) };
            let is_gone = timeout(SETTLING, gone).await.is_ok();
            let deadline = self.manager.as_scope().status().deadline();
            if is_gone || left() >= before || deadline.is_none_or(|it| it <= driver::now()) {
                return;
            }
        }
    }

    #[cfg(any(feature = "hyper", feature = "tonic"))]
    pub(super) fn cut(&self) {
        self.cut.cut();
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
