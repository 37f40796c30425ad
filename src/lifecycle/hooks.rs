//! Hooks that are running, by name.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::{self, JoinSet};

use super::HookFailure;
use crate::scope::BoxError;

pub(super) type HookFuture<T = ()> = BoxFuture<'static, Result<T, BoxError>>;

pub(super) struct Hook<T = ()> {
    pub(super) name: Arc<str>,
    pub(super) future: HookFuture<T>,
}

/// Dropping it drops the hooks that are left.
pub(super) struct Running<T = ()> {
    tasks: JoinSet<Result<T, BoxError>>,
    /// In the order of adding, which is the order of reporting.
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
