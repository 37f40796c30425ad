//! One server's connections: waiting for them, and cutting the rest.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use futures_util::Stream;
use pin_project::pin_project;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Connection;
use crate::manager::ShutdownManager;
use crate::registry::{Event, Listener, contain};
use crate::scope::ShutdownReport;
#[cfg(any(feature = "hyper", feature = "tonic"))]
use crate::sync::Mutex;

/// For the tasks of cut connections to drop their streams, so that the report shows them gone.
const SETTLING: Duration = Duration::from_millis(50);

/// The connections of one server. Clones are handles to the same set.
///
/// A stream whose client has stopped reading is never polled, so closing it does not end it. Only
/// failing the connection does. The [module](crate::http) has an example.
#[derive(Clone, Debug)]
pub struct Connections {
    manager: ShutdownManager,
    cut: Arc<Event>,
    /// Has listened from the start, so a connection made after the cut is cut too.
    cut_listener: Listener,
    /// Each connection holds a receiver.
    open: watch::Sender<()>,
    /// Once they are cut, the media types that have been logged for it.
    #[cfg(any(feature = "hyper", feature = "tonic"))]
    logged: Arc<Mutex<Option<Vec<Vec<u8>>>>>,
}

impl Connections {
    /// An empty set, to be flushed at this manager's shutdown.
    #[must_use]
    pub fn new(manager: &ShutdownManager) -> Self {
        let cut = Arc::<Event>::default();
        Self {
            manager: manager.clone(),
            cut_listener: cut.listen(),
            cut,
            open: watch::Sender::new(()),
            #[cfg(any(feature = "hyper", feature = "tonic"))]
            logged: Arc::default(),
        }
    }

    /// Adds one connection, for an accept loop of your own.
    ///
    /// With TLS, wrap the stream that the handshake gives you, and not the socket under it. An
    /// HTTP/2 client must be waited for until it hangs up, and encrypted input could be either
    /// version, so an idle HTTP/1.1 client would take the whole flush timeout too.
    pub fn wrap<T>(&self, io: T) -> Connection<T> {
        Connection::new(io, &self.manager, &self.cut_listener, self.open.subscribe())
    }

    /// Adds every connection of an axum listener, or of a stream of connections such as tonic takes.
    pub fn listener<L>(&self, listener: L) -> Incoming<L> {
        Incoming { listener, connections: self.clone() }
    }

    /// Waits for the manager's shutdown, and then until the connections have closed and the streams
    /// are released. At the [flush timeout](crate::Builder::flush_timeout) it cuts what is left.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, but the timeout starts afresh with each call.
    pub async fn flush(&self) -> ShutdownReport {
        self.flush_after(async {}).await
    }

    /// `accepting` resolves when no more connections can be added.
    pub(super) async fn flush_after(&self, accepting: impl Future<Output = ()>) -> ShutdownReport {
        self.manager.flush(async { (accepting.await, self.open.closed().await).1 }).await;
        let connections_cut = self.open.receiver_count();
        #[cfg(any(feature = "hyper", feature = "tonic"))]
        self.logged.lock().get_or_insert_default();
        self.cut();
        if connections_cut > 0 {
            contain(|| {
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
}

#[cfg(any(feature = "hyper", feature = "tonic"))]
impl Connections {
    #[inline]
    pub(crate) fn manager(&self) -> &ShutdownManager {
        &self.manager
    }

    #[cfg(feature = "hyper")]
    pub(super) fn until_cut(&self) -> Listener {
        self.cut_listener.clone()
    }

    /// A response of unknown length has been dropped before its end. If the flush timeout did
    /// that, it may well have been a stream, and the user can say so.
    pub(super) fn note_unfinished(&self, content_type: &http::HeaderValue) {
        const MOST_LOGGED: usize = 16;
        let media_type = crate::http::format::without_parameters(content_type);
        match &mut *self.logged.lock() {
            Some(logged) if logged.len() < MOST_LOGGED && !logged.contains(&media_type.into()) => {
                logged.push(media_type.into());
            }
            _ => return,
        }
        let content_type = String::from_utf8_lossy(media_type);
        contain(|| {
            tracing::warn!(
                %content_type,
                "cut a response at the flush timeout; if it is an endless stream, call \
                 `ShutdownLayer::treat_as_stream({content_type:?})`",
            );
        });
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
