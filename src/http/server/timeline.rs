//! What every server does when: accept, close the listener, flush, and cut.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::maybe_done;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep, timeout};

use super::Connections;
use crate::lifecycle::{self, Lifecycle};
use crate::scope::{Scope, Status};
use crate::{ShutdownManager, ShutdownReport, Stage};

/// Long enough for tokio to have asked the system what is waiting.
const ONE_TICK: Duration = Duration::from_millis(1);

/// A listener that shakes hands before it yields a connection gets this long for each of the last.
const HANDSHAKE: Duration = Duration::from_millis(100);

/// Clients that keep arriving must not keep the listener open.
const LONGEST_SWEEP: Duration = Duration::from_secs(1);

/// A server, from `axum::serve`, `hyper::serve` or `tonic::serve`. It resolves with the report after
/// its manager's shutdown, and not before, even if its listener has ended.
///
/// # Errors
///
/// None at present. A listener that fails is logged and tried again.
///
/// # Cancel safety
///
/// Dropping it closes the listener and cuts every connection. It does not shut the manager down.
#[must_use = "a server does nothing unless it is awaited or registered"]
pub struct Serve {
    manager: ShutdownManager,
    /// Read when the server is first polled.
    only_while_running: Arc<AtomicBool>,
    server: lifecycle::Server,
}

/// How a server treats its listener, unless its user says otherwise.
#[derive(Clone, Copy)]
pub(crate) struct Accepting {
    /// Whether to close it when a shutdown's draining begins, and not when the shutdown ends.
    pub(crate) closes_early: bool,
    /// Whether it may be in the middle of a TLS handshake when it has no connection ready.
    pub(crate) may_shake_hands: bool,
}

impl Serve {
    /// `incoming` has added each of its connections to `connections`, and `serve` starts one.
    pub(crate) fn new<C: Send + 'static>(
        connections: Connections,
        incoming: impl Stream<Item = C> + Send + 'static,
        mut accepting: Accepting,
        serve: impl FnMut(C) + Send + 'static,
    ) -> Self {
        let manager = connections.manager().clone();
        let only_while_running = Arc::<AtomicBool>::default();
        let (setting, flushing) =
            (only_while_running.clone(), manager.as_scope().flushers().subscribe());
        let connections = CutOnDrop(connections);
        let server = async move {
            let (connections, _flushing) = (&connections, flushing);
            let manager = connections.0.manager();
            // Relaxed: it was set before this future was handed to whoever polls it.
            let waits_for_start = setting.load(Ordering::Relaxed);
            accepting.closes_early |= waits_for_start;
            let mut accept = pin!(maybe_done(async {
                if !waits_for_start || has_started(manager.as_scope()).await {
                    accept(manager.as_scope(), incoming, accepting, serve).await;
                }
            }));
            tokio::select! {
                () = accept.as_mut() => {}
                _ = manager.closed() => {}
            }
            Ok(connections.0.flush_after(accept).await)
        };
        Self { manager, only_while_running, server: server.boxed() }
    }

    /// Leaves the socket alone while a lifecycle starts, and closes it when a shutdown's draining
    /// begins. A reversible drain keeps it.
    ///
    /// Use it where a closed port is what sends clients elsewhere: when a successor listens on the
    /// same socket, or behind a balancer that has no health check. Probes are then not answered
    /// during the start, or on a new connection once draining has begun.
    pub fn accept_only_while_running(self) -> Self {
        self.only_while_running.store(true, Ordering::Relaxed);
        self
    }

    /// Hands the server to a lifecycle, and [registers](ShutdownManager::register_shutdown) its
    /// manager.
    ///
    /// It serves from the moment the lifecycle runs, so that probes are answered during the start.
    /// Until that has succeeded, [everything else is refused](crate::http::Verdict::Usual).
    pub fn register_shutdown(self, lifecycle: &Lifecycle) {
        lifecycle.register(&self.manager, Some(self.server));
    }
}

/// Waits for the start to be over, and returns whether there is anything to accept for.
async fn has_started(scope: &Scope) -> bool {
    let status = scope.until(|status| status.stage != Stage::Starting).await;
    !is_leaving(status)
}

fn is_leaving(status: Status) -> bool {
    status.is_shutting_down() && status.stage >= Stage::Draining
}

async fn accept<C>(
    scope: &Scope,
    incoming: impl Stream<Item = C>,
    Accepting { closes_early, may_shake_hands }: Accepting,
    mut serve: impl FnMut(C),
) {
    let mut incoming = pin!(incoming.fuse());
    let is_time =
        |status: Status| status.stage == Stage::Stopped || closes_early && is_leaving(status);
    let mut time_to_close = pin!(scope.until(is_time));
    loop {
        tokio::select! {
            biased;
            _ = &mut time_to_close => break,
            Some(connection) = incoming.next() => serve(connection),
        }
    }

    // Closing the listener would reset the connections that the system has accepted already.
    sleep(ONE_TICK).await;
    let began = Instant::now();
    while began.elapsed() < LONGEST_SWEEP {
        // With its budget spent, the task would take a full backlog for an empty one.
        let mut next = unconstrained(incoming.next()).now_or_never();
        if next.is_none() && may_shake_hands {
            next = timeout(HANDSHAKE, incoming.next()).await.ok();
        }
        let Some(connection) = next.flatten() else { break };
        serve(connection);
    }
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
        self.server.poll_unpin(cx)
    }
}

impl fmt::Debug for Serve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("manager", &self.manager).finish_non_exhaustive()
    }
}
