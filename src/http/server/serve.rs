//! What every server does, in order: accept, close the port, flush, and cut.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::{fmt, io};

use futures_util::future::maybe_done;
use futures_util::{FutureExt, Stream};
#[cfg(feature = "hyper")]
use hyper_util::{rt::TokioExecutor, server::conn::auto::Builder};

use super::accept::{self, ClosePort};
use super::connections::Connections;
use crate::http::layer::ShutdownLayer;
use crate::lifecycle::{self, Lifecycle};
use crate::manager::ShutdownManager;
use crate::registry::Event;
use crate::schedule::plan::Stage;
use crate::scope::ShutdownReport;

/// A server, from `axum::serve`, `hyper::serve` or `tonic::serve`. It resolves with the report after
/// its manager's shutdown, and not before, even if its listener has ended.
///
/// # Errors
///
/// Only if tonic's server was given settings for hyper. A listener that fails is logged and tried
/// again.
///
/// # Cancel safety
///
/// Dropping it closes the listener and cuts every connection. It does not shut the manager down.
#[must_use = "a server does nothing unless it is awaited or registered"]
pub struct Serve {
    manager: ShutdownManager,
    settings: Settings,
    /// It is called, with the settings as they then are, when the server is first polled.
    start: Option<Box<dyn FnOnce(Settings) -> lifecycle::Server + Send>>,
    running: lifecycle::Server,
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    accepts_only_while_running: bool,
    /// It is absent if the framework runs its own connections.
    #[cfg(feature = "hyper")]
    pub(crate) hyper: Option<Builder<TokioExecutor>>,
    has_unusable_builder: bool,
}

impl Serve {
    /// `start` makes the function that serves one connection. It is given the settings, the set to
    /// add each connection to, and the event at which they are to get GOAWAY.
    pub(crate) fn new<
        Io: Send + 'static,
        With: Send + 'static,
        F: FnMut((Io, With)) + Send + 'static,
    >(
        layer: &ShutdownLayer,
        incoming: impl Stream<Item = (Io, With)> + Send + 'static,
        close_port: ClosePort,
        start: impl FnOnce(Settings, Connections, Arc<Event>) -> F + Send + 'static,
    ) -> Self {
        let manager = layer.manager().clone();
        let connections = CutOnDrop(Connections::new(&manager));
        // A lifecycle waits for this, even if the server was spawned and not registered.
        let counted = manager.as_scope().servers().subscribe();
        // A predicate has a say in every request, so it must get to see them.
        let close_port = if layer.has_predicate() { ClosePort::AtTheEnd } else { close_port };

        let run = async move |settings: Settings| {
            let (connections, _counted) = (connections, counted);
            if settings.has_unusable_builder {
                let message = "tonic does not use hyper's builder: set these on its `Server`";
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            let (manager, go_away) = (connections.0.manager(), Arc::<Event>::default());
            let only_while_running = settings.accepts_only_while_running;
            let serve = start(settings, connections.0.clone(), go_away.clone());
            let mut accepting = pin!(maybe_done(async {
                if !only_while_running {
                    accept::accept(manager, incoming, close_port, serve).await;
                } else if has_started(manager).await {
                    accept::accept(manager, incoming, ClosePort::WhenDrainingBegins, serve).await;
                }
                go_away.wake_by_ref();
            }));
            tokio::select! {
                () = accept::send_connections_away(manager.as_scope(), &go_away) => {}
                never = accepting.as_mut().then(|()| std::future::pending()) => never,
            }
            Ok(connections.0.flush_after(accepting).await)
        };
        let start = Box::new(|settings| run(settings).boxed());
        Self {
            manager,
            settings: Settings::default(),
            start: Some(start),
            running: std::future::pending().boxed(),
        }
    }

    /// Says that we drive the connections, with this builder.
    #[cfg(feature = "hyper")]
    pub(super) fn driven_by(mut self, builder: Builder<TokioExecutor>) -> Self {
        self.settings.hyper = Some(builder);
        self
    }

    /// Changes hyper's settings, such as HTTP/2 keep-alive, header limits, a header timeout, or one
    /// protocol only. They start out as axum's, and have a timer.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # #[cfg(feature = "axum")]
    /// # async fn run(listener: tokio::net::TcpListener, app: axum::Router) {
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let server = stream_shutdown::axum::serve(listener, app, &streams).configure(|mut hyper| {
    ///     hyper.http1().header_read_timeout(Duration::from_secs(60)).max_headers(50);
    ///     hyper.http2().keep_alive_interval(Duration::from_secs(20));
    ///     hyper
    /// });
    /// # }
    /// ```
    ///
    /// tonic's `Server` has these settings itself, so `tonic::serve` fails if it is given this.
    #[cfg(feature = "hyper")]
    pub fn configure(
        mut self,
        change: impl FnOnce(Builder<TokioExecutor>) -> Builder<TokioExecutor>,
    ) -> Self {
        self.settings.hyper = self.settings.hyper.map(change);
        self.settings.has_unusable_builder = self.settings.hyper.is_none();
        self
    }

    /// Leaves the socket alone while a lifecycle starts, and closes it when a shutdown's draining
    /// begins. A reversible drain keeps it.
    ///
    /// Use it when a successor listens on the same socket, so that every new client goes there.
    /// Probes are then not answered during the start, or on a new connection once draining has begun.
    ///
    /// ```no_run
    /// # #[cfg(feature = "axum")]
    /// # async fn run(listener: tokio::net::TcpListener, app: axum::Router) {
    /// # let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let report = stream_shutdown::axum::serve(listener, app, &streams).accept_only_while_running().await;
    /// # }
    /// ```
    pub fn accept_only_while_running(mut self) -> Self {
        self.settings.accepts_only_while_running = true;
        self
    }

    /// Hands the server to a lifecycle, and [registers](ShutdownManager::register_shutdown) its
    /// manager.
    ///
    /// It serves from the moment the lifecycle runs, so that probes are answered during the start.
    /// Until that has succeeded, [everything else is refused](crate::http::Verdict::Usual).
    pub fn register_shutdown(self, lifecycle: &Lifecycle) {
        lifecycle.register(&self.manager.clone(), Some(self.boxed()));
    }
}

/// Waits for the start to be over, and returns whether there is anything to accept for.
async fn has_started(manager: &ShutdownManager) -> bool {
    let status = manager.as_scope().until(|status| status.stage != Stage::Starting).await;
    !(status.is_shutting_down() && status.stage >= Stage::Draining)
}

/// Connections are tasks of their own, and would outlive a server that is dropped.
struct CutOnDrop(Connections);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        self.0.cut();
    }
}

impl Future for Serve {
    type Output = io::Result<ShutdownReport>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(start) = self.start.take() {
            self.running = start(std::mem::take(&mut self.settings));
        }
        self.running.poll_unpin(cx)
    }
}

impl fmt::Debug for Serve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("manager", &self.manager).finish_non_exhaustive()
    }
}
