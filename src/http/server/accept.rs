//! When a server's port is open, and when its HTTP/2 connections are told to go.

use std::pin::pin;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::watch;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep, timeout};

use super::listener;
use super::port::{ONE_MORE_REQUEST, Port};
use crate::http::layer::ShutdownLayer;
use crate::manager::ShutdownManager;
use crate::registry::Event;
use crate::schedule::plan::Stage;
use crate::scope::{Scope, Status};

/// This is long enough for tokio to have asked the system what is waiting.
const ONE_TICK: Duration = Duration::from_millis(1);
/// A listener that shakes hands before it yields a connection gets this long for each of the last.
const HANDSHAKE: Duration = Duration::from_millis(100);
/// Clients that keep arriving must not keep the listener open for longer than this.
const LONGEST_SWEEP: Duration = Duration::from_secs(1);

/// When a shutdown closes the port, unless nothing is open sooner. A reversible drain never closes it.
///
/// Every client and balancer fails over from a closed port. Few do from one that says no, and none
/// from an answer that is begun and then cut.
#[derive(Clone, Copy)]
pub(crate) enum ClosePort {
    WhenDrainingBegins,
    /// So whatever is accepted still has half of the grace period.
    #[cfg(feature = "hyper")]
    HalfwayThroughGrace,
    AtTheEnd,
}

impl ClosePort {
    /// A predicate has a say in every request, so it must get to see them.
    pub(crate) fn for_layer(self, layer: &ShutdownLayer) -> Self {
        if layer.has_predicate() { Self::AtTheEnd } else { self }
    }

    fn time(self, status: Status) -> Option<Instant> {
        let plan = status.plan.filter(|_| status.is_shutting_down())?;
        match self {
            _ if status.is_idle || status.stage == Stage::Stopped => Some(plan.began),
            Self::WhenDrainingBegins => Some(plan.drain_at),
            #[cfg(feature = "hyper")]
            Self::HalfwayThroughGrace => Some(plan.halfway()),
            Self::AtTheEnd => None,
        }
    }

    /// Keeps a shutdown draining while requests can still arrive, so that none is admitted only to be
    /// refused. The receiver turns true when it is time to close the port, and the server drops it once
    /// it has done so. Its connections then have ways in of their own.
    ///
    /// This is a task with a time limit, because the server's future may be left unpolled while its
    /// owner awaits the shutdown.
    pub(super) fn hold_draining(self, port: &Arc<Port>) -> watch::Receiver<bool> {
        let (manager, port) = (ShutdownManager::of(port.scope.clone()), port.clone());
        let way_in = port.way_in();
        let (is_time, receiver) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                () = manager.until_the_time(|status| self.time(status)) => is_time.send_modify(|it| *it = true),
                () = is_time.closed() => {}
            }
            let _ = timeout(LONGEST_SWEEP + ONE_MORE_REQUEST, is_time.closed()).await;
            port.close();
            drop(way_in);
        });
        receiver
    }
}

/// Gives each connection, and what comes with it, to `serve` until it is time to close the port.
pub(super) async fn accept<Io: 'static, With>(
    scope: &Scope,
    incoming: impl Stream<Item = (Io, With)>,
    is_time_to_close: &mut watch::Receiver<bool>,
    mut serve: impl FnMut((Io, With)),
) {
    let mut incoming = pin!(incoming.fuse());
    let mut time_to_close = pin!(is_time_to_close.changed());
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
        // While draining, a client that is accepted much later would have its answer begun and then cut.
        let has_time = began.elapsed() < HANDSHAKE || scope.stage() != Stage::Draining;
        if next.is_none() && has_time && listener::may_shake_hands::<Io>() {
            next = timeout(HANDSHAKE, incoming.next()).await.ok();
        }
        let Some(connection) = next.flatten() else { break };
        serve(connection);
    }
}

/// Fires `go_away` when draining begins, when a drain ends, and when the shutdown does. It then ends.
///
/// A connection gets GOAWAY at the first firing after it was made. Each GOAWAY can cost a client a
/// call, so one that is being served during a drain is not sent away again and again.
pub(super) async fn send_connections_away(scope: &Scope, go_away: &Arc<Event>) {
    let step = |stage| if stage == Stage::Closing { Stage::Draining } else { stage };
    let mut last = step(scope.stage());
    while last != Stage::Stopped {
        last = step(scope.until(|status| step(status.stage) != last).await.stage);
        if last >= Stage::Draining {
            go_away.wake_by_ref();
        }
    }
}
