//! What every server does, in order: accept, close the port, flush, and cut.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use futures_util::future::maybe_done;
use futures_util::{FutureExt, Stream};
#[cfg(feature = "hyper")]
use hyper_util::{rt::TokioExecutor, server::conn::auto::Builder};

use super::accept::{self, ClosePort};
use super::connections::Connections;
use super::port::Port;
use crate::lifecycle::{self, Lifecycle};
use crate::manager::ShutdownManager;
use crate::schedule::plan::Stage;
use crate::scope::ShutdownReport;

/// A server, from `axum::serve`, `hyper::serve` or `tonic::serve`. It resolves with the report after
/// its manager's shutdown, and not before, even if its listener has ended.
///
/// `Framework` says who runs its connections. Leave it out, or write `tonic::Serve` for tonic's.
///
/// # Errors
///
/// None at present. A listener that fails is logged and tried again.
///
/// # Cancel safety
///
/// Dropping it closes the listener and cuts every connection. It does not shut the manager down.
#[must_use = "a server does nothing unless it is awaited or registered"]
pub struct Serve<Framework = Hyper> {
    manager: ShutdownManager,
    /// It is taken when the server is first polled.
    unstarted: Option<Box<Unstarted<Framework>>>,
    running: lifecycle::Server,
}

struct Unstarted<Framework> {
    framework: Framework,
    accepts_only_while_running: bool,
    /// It is called with the two above, as they then are.
    start: Box<dyn FnOnce(Framework, bool) -> lifecycle::Server + Send>,
}

pub(crate) use self::private::Hyper;

mod private {
    /// We drive the connections, with this builder.
    #[derive(Debug)]
    pub struct Hyper(#[cfg(feature = "hyper")] pub(crate) super::Builder<super::TokioExecutor>);

    #[cfg(feature = "hyper")]
    #[diagnostic::on_unimplemented(
        message = "tonic does not use hyper's builder",
        label = "`configure` is for `axum::serve` and `hyper::serve`",
        note = "set these on the `tonic::transport::Server` that you pass to `serve`"
    )]
    pub trait UsesHypersBuilder {
        fn hyper(&mut self) -> &mut Hyper;
    }

    #[cfg(feature = "hyper")]
    #[diagnostic::do_not_recommend]
    impl UsesHypersBuilder for Hyper {
        fn hyper(&mut self) -> &mut Hyper {
            self
        }
    }
}

impl<Framework: Send + 'static> Serve<Framework> {
    /// `start` makes the function that serves one connection. It is given the framework's settings, the
    /// set to add each connection to, and what tells the connections when to go.
    pub(crate) fn new<Io: Send + 'static, With: Send + 'static, F>(
        manager: ShutdownManager,
        incoming: impl Stream<Item = (Io, With)> + Send + 'static,
        close_port: ClosePort,
        framework: Framework,
        start: impl FnOnce(Framework, Connections, Arc<Port>) -> F + Send + 'static,
    ) -> Self
    where
        F: FnMut((Io, With)) + Send + 'static,
    {
        let connections = CutOnDrop(Connections::new(&manager));
        // A lifecycle waits for this, even if the server was spawned and not registered.
        let counted = manager.as_scope().servers().subscribe();

        let run = async move |framework, only_while_running| {
            let (connections, _counted) = (connections, counted);
            let manager = connections.0.manager();
            let port = Port::new(manager.as_scope());
            let close_port =
                if only_while_running { ClosePort::WhenDrainingBegins } else { close_port };
            let serve = start(framework, connections.0.clone(), port.clone());
            let mut accepting = pin!(maybe_done(async {
                let mut is_time_to_close = close_port.hold_draining(&port);
                if !only_while_running || has_started(manager).await {
                    accept::accept(manager.as_scope(), incoming, &mut is_time_to_close, serve)
                        .await;
                }
            }));
            tokio::select! {
                () = accept::send_connections_away(manager.as_scope(), &port.go_away) => {}
                never = accepting.as_mut().then(|()| std::future::pending()) => never,
            }
            Ok(connections.0.flush_after(accepting).await)
        };
        let start =
            Box::new(|framework, only_while_running| run(framework, only_while_running).boxed());
        let unstarted = Unstarted { framework, accepts_only_while_running: false, start };
        Self {
            manager,
            unstarted: Some(Box::new(unstarted)),
            running: std::future::pending().boxed(),
        }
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
    /// tonic's `Server` has these settings itself, so this does not compile for `tonic::serve`.
    #[cfg(feature = "hyper")]
    pub fn configure(
        mut self,
        change: impl FnOnce(Builder<TokioExecutor>) -> Builder<TokioExecutor>,
    ) -> Self
    where
        Framework: private::UsesHypersBuilder,
    {
        if let Some(Hyper(builder)) = self.unstarted.as_mut().map(|it| it.framework.hyper()) {
            *builder = change(builder.clone());
        }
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
        self.unstarted.iter_mut().for_each(|it| it.accepts_only_while_running = true);
        self
    }

    /// Hands the server to a lifecycle, and [registers](ShutdownManager::register_shutdown) its
    /// manager.
    ///
    /// It serves from the moment the lifecycle runs, so that probes are answered during the start.
    /// Until that has succeeded, [everything else waits](crate::http::Verdict::Usual).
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

impl<Framework> Future for Serve<Framework> {
    type Output = io::Result<ShutdownReport>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(it) = self.unstarted.take() {
            self.running = (it.start)(it.framework, it.accepts_only_while_running);
        }
        self.running.poll_unpin(cx)
    }
}

impl<Framework> fmt::Debug for Serve<Framework> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("manager", &self.manager).finish_non_exhaustive()
    }
}
