//! Hooks: the phase that they belong to, and running them by name.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::{self, JoinSet};

use super::report::HookFailure;
use crate::scope::BoxError;

/// A place in the order. Phases start from the lowest to the highest, and stop in the reverse order.
/// The standard phases are 1,000 apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Phase(i32);

impl Phase {
    /// What everything else needs: pools and caches. First to start and last to stop. Telemetry goes in
    /// `RESOURCES.offset(-1)`, so that it gets their last spans.
    pub const RESOURCES: Self = Self(0);
    /// What feeds the streams: projections, consumers, schedulers. It stops after they have.
    pub const WORKERS: Self = Self(1000);
    /// Where registered managers and servers stop. A consumer that must take no new jobs while they
    /// drain belongs here too.
    pub const STREAMS: Self = Self(2000);
    /// First to stop: withdrawing from a service registry. Its start hooks run before anything is
    /// admitted, so announce from [`Lifecycle::on_ready`](super::Lifecycle::on_ready).
    pub const ANNOUNCE: Self = Self(3000);

    /// The phase that starts this many places later, and so stops that many earlier.
    ///
    /// ```
    /// use stream_shutdown::lifecycle::Phase;
    ///
    /// const CACHES: Phase = Phase::RESOURCES.offset(1);
    /// assert!(Phase::RESOURCES < CACHES && CACHES < Phase::WORKERS);
    /// ```
    #[must_use]
    pub const fn offset(self, places: i32) -> Self {
        Self(self.0.saturating_add(places))
    }
}

pub(super) type HookFuture<T = ()> = BoxFuture<'static, Result<T, BoxError>>;

pub(super) struct Hook<T = ()> {
    pub(super) name: Arc<str>,
    pub(super) future: HookFuture<T>,
}

/// Hooks that are running, each as a task. Dropping this drops those that have not ended.
pub(super) struct Running<T = ()> {
    tasks: JoinSet<Result<T, BoxError>>,
    /// They are in the order in which they were added, so that hooks that hang are reported in it.
    names: Vec<(task::Id, Arc<str>)>,
}

impl<T: Send + 'static> Running<T> {
    pub(super) fn spawn(hooks: impl IntoIterator<Item = Hook<T>>) -> Self {
        let mut running = Self { tasks: JoinSet::new(), names: Vec::new() };
        hooks.into_iter().for_each(|hook| running.add(hook));
        running
    }

    pub(super) fn add(&mut self, Hook { name, future }: Hook<T>) {
        self.names.push((self.tasks.spawn(future).id(), name));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn names(&self) -> Vec<Arc<str>> {
        self.names.iter().map(|(_, name)| name.clone()).collect()
    }

    /// The next hook to end, or `None` if none is left. Cancel safe.
    pub(super) async fn next(&mut self) -> Option<Result<T, HookFailure>> {
        let (id, result) = match self.tasks.join_next_with_id().await? {
            Ok(returned) => returned,
            Err(panic) => (panic.id(), Err(panic.into())),
        };
        let (_, name) = self.names.remove(self.names.iter().position(|named| named.0 == id)?);
        Some(result.map_err(|error| HookFailure::new(name, error)))
    }

    /// Waits until a hook fails, which may be never. Cancel safe.
    pub(super) async fn failure(&mut self) -> HookFailure {
        loop {
            match self.next().await {
                Some(Ok(_)) => {}
                Some(Err(failure)) => return failure,
                None => std::future::pending().await,
            }
        }
    }

    /// Drops the hooks that have not ended, and gives each the same cause.
    pub(super) fn give_up(mut self, cause: &str) -> Vec<Result<T, HookFailure>> {
        let ended = std::iter::from_fn(|| task::unconstrained(self.next()).now_or_never()?);
        let mut results: Vec<_> = ended.collect();
        results.extend(self.names.into_iter().map(|(_, name)| Err(HookFailure::new(name, cause))));
        results
    }
}
