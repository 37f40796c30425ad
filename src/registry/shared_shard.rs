//! A shard behind its lock, as its registry, its pages and its timer refer to it.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use tokio::time::Instant;

use super::{Shard, Wakers, Watch};
use crate::sync::{BriefGuard, BriefMutex};

#[derive(Clone)]
pub(crate) struct SharedShard(Arc<Padded<[u8]>>);

struct Padded<Padding: ?Sized> {
    shard: BriefMutex<Shard>,
    _padding: Padding,
}

impl SharedShard {
    /// A new scope counts as changed until it is first collected, so this one need not say so.
    pub(super) fn first() -> Self {
        Self::new::<0>(Watch::Emptying)
    }

    /// Padded, so that two threads' locks never share a pair of cache lines.
    pub(super) fn later() -> Self {
        Self::new::<128>(Watch::AnyChange)
    }

    fn new<const PADDING: usize>(watch: Watch) -> Self {
        Self(Arc::new(Padded { shard: BriefMutex::new(Shard::new(watch)), _padding: [0; PADDING] }))
    }

    #[inline]
    pub(super) fn lock(&self) -> BriefGuard<'_, Shard> {
        self.0.shard.lock()
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<BriefGuard<'_, Shard>> {
        self.0.shard.try_lock()
    }

    /// Closes up to `limit` slots whose time has come, and returns the next expiry. After `None`,
    /// the next [`expire_at`](super::NewSlot::expire_at) asks for a new timer.
    pub(crate) fn expire(
        &self,
        now: Instant,
        limit: usize,
        wakers: &mut Wakers,
    ) -> Option<Instant> {
        self.lock().expire(now, limit, wakers)
    }
}

// No foreign code runs under the lock, so a panic cannot leave the shard half changed.
impl UnwindSafe for SharedShard {}
impl RefUnwindSafe for SharedShard {}
