//! Runs a framework's server along the timeline.
//!
//! axum and tonic each have one signal, which both tells connections to wind down and closes the
//! listener. The first must come when draining begins, and the second when closing ends. So the
//! listener stays here and feeds one generation of the framework's server after another: retiring a
//! generation winds its connections down, and the next connection starts a new one.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Connection, Connections};
use crate::lifecycle::{self, Lifecycle};
use crate::manager::{Shutdown, ShutdownManager};
use crate::schedule::plan::Stage;
use crate::scope::ShutdownReport;

/// Winding down closes a connection that has sent nothing yet, so a new one gets this long to speak.
const FIRST_REQUEST: Duration = Duration::from_millis(100);

/// While draining, generations are short, so a connection joins one only when it speaks, or after this.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

/// How long a generation lasts while draining, so that no newcomer is pinned here either.
const DRAINING_GENERATION: Duration = Duration::from_secs(1);

/// Connections accepted ahead of the framework, and taken from the backlog at the very end.
const BACKLOG: usize = 128;

/// A server, from `axum::serve` or `tonic::serve`. It resolves with the report after its manager's
/// shutdown, and not before, even if its listener has ended.
///
/// # Errors
///
/// Only if the framework's server fails.
///
/// # Cancel safety
///
/// Dropping it closes the listener and cuts every connection. It does not shut the manager down.
#[must_use = "a server does nothing unless it is awaited or registered"]
pub struct Serve {
    manager: ShutdownManager,
    server: lifecycle::Server,
}

impl Serve {
    /// `start` runs the framework's server on a feed of connections, until a signal.
    pub(crate) fn new<A, F>(
        manager: &ShutdownManager,
        connections: Connections,
        incoming: impl Stream<Item = A> + Send + 'static,
        start: impl FnMut(BoxStream<'static, A>, BoxFuture<'static, ()>) -> F + Send + 'static,
    ) -> Self
    where
        A: Arrival,
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let generations = Generations { start, tasks: JoinSet::new(), current: None, connections };
        let counted = manager.as_scope().flushers().subscribe();
        let server = generations.run(manager.clone(), incoming).inspect(move |_| drop(counted));
        Self { manager: manager.clone(), server: server.boxed() }
    }

    /// Hands the server to a lifecycle, and [registers](ShutdownManager::register_shutdown) its
    /// manager.
    ///
    /// It serves from the moment the lifecycle runs, so that probes are answered during the start.
    /// Until that has succeeded, [everything else is refused](super::Verdict::Usual).
    pub fn register_shutdown(self, lifecycle: &Lifecycle) {
        lifecycle.register(&self.manager, Some(self.server));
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

/// What a framework's listener yields.
pub(crate) trait Arrival: Send + 'static {
    fn poll_spoken(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}

impl<T: AsyncRead + Unpin + Send + 'static, Peer: Send + 'static> Arrival
    for (Connection<T>, Peer)
{
    fn poll_spoken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_spoken(cx)
    }
}

impl<T: AsyncRead + Unpin + Send + 'static, E: Send + 'static> Arrival
    for Result<Connection<T>, E>
{
    fn poll_spoken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.as_mut().map_or(Poll::Ready(()), |connection| connection.poll_spoken(cx))
    }
}

async fn once_spoken<A: Arrival>(mut arrival: A, stopped: Shutdown) -> A {
    tokio::select! {
        () = poll_fn(|cx| arrival.poll_spoken(cx)) => {}
        () = sleep(LONGEST_SILENCE) => {}
        _ = stopped => {}
    }
    arrival
}

struct Generations<A, S> {
    start: S,
    tasks: JoinSet<io::Result<()>>,
    /// The newest generation's feed, and when it began. Dropping the feed retires it.
    current: Option<(mpsc::Sender<A>, Instant)>,
    connections: Connections,
}

impl<A, S, F> Generations<A, S>
where
    A: Arrival,
    S: FnMut(BoxStream<'static, A>, BoxFuture<'static, ()>) -> F,
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    async fn run(
        mut self,
        manager: ShutdownManager,
        incoming: impl Stream<Item = A>,
    ) -> io::Result<ShutdownReport> {
        self.accept_until_stopped(&manager, incoming).await?;
        self.current = None;
        let wound_down = async { while self.tasks.join_next().await.is_some() {} };
        Ok(self.connections.flush_after(wound_down).await)
    }

    async fn accept_until_stopped(
        &mut self,
        manager: &ShutdownManager,
        incoming: impl Stream<Item = A>,
    ) -> io::Result<()> {
        let mut incoming = pin!(incoming.fuse());
        let (mut stages, mut is_draining) = (manager.stages(), false);
        let mut silent = FuturesUnordered::new();
        loop {
            let began = self.current.as_ref().map(|(_, began)| *began).filter(|_| is_draining);
            let too_old = async {
                match began {
                    Some(began) => sleep_until(began + DRAINING_GENERATION).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                notice = stages.next() => match notice.map(|notice| notice.stage()) {
                    None | Some(Stage::Stopped) => break,
                    Some(stage) => {
                        let was_draining = std::mem::replace(&mut is_draining, stage >= Stage::Draining);
                        self.current.take_if(|_| is_draining && !was_draining);
                    }
                },
                () = too_old => self.current = None,
                Some(ended) = self.tasks.join_next() => ended??,
                Some(connection) = silent.next() => self.feed(connection).await,
                Some(connection) = incoming.next() => match is_draining {
                    true => silent.push(once_spoken(connection, manager.closed())),
                    false => self.feed(connection).await,
                },
            }
        }
        while let Some(connection) = silent.next().await {
            self.feed(connection).await;
        }
        // Closing the listener would reset connections that the system has accepted already.
        for _ in 0..BACKLOG {
            let Some(connection) = incoming.next().now_or_never().flatten() else { break };
            self.feed(connection).await;
        }
        Ok(())
    }

    async fn feed(&mut self, connection: A) {
        let (feed, _) = self.current.get_or_insert_with(|| {
            let (feed, fed) = mpsc::channel(BACKLOG);
            let (connections, retired) = generation(fed);
            self.tasks.spawn((self.start)(connections, retired));
            (feed, Instant::now())
        });
        // If the generation has failed, `join_next` says why.
        let _ = feed.send(connection).await;
    }
}

/// Connections that never end, and a signal that comes once the last has had its time to speak.
fn generation<A: Send + 'static>(
    mut fed: mpsc::Receiver<A>,
) -> (BoxStream<'static, A>, BoxFuture<'static, ()>) {
    let (retire, retired) = oneshot::channel();
    let (mut retire, mut last_fed) = (Some(retire), Instant::now());
    let connections = stream::poll_fn(move |cx| match std::task::ready!(fed.poll_recv(cx)) {
        Some(connection) => {
            last_fed = Instant::now();
            Poll::Ready(Some(connection))
        }
        None => {
            retire.take().map(|retire| retire.send(last_fed));
            Poll::Pending
        }
    });
    let signal = async move {
        if let Ok(last_fed) = retired.await {
            sleep_until(last_fed + FIRST_REQUEST).await;
        }
    };
    (connections.boxed(), signal.boxed())
}

/// Connections are tasks of their own, and would outlive a server that is dropped.
impl<A, S> Drop for Generations<A, S> {
    fn drop(&mut self) {
        self.connections.cut();
    }
}
