//! The clock that gives a slot its age. It is a few milliseconds off, at a fraction of a precise
//! reading's cost.

use std::time::Duration;

/// Nanoseconds since some fixed moment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CoarseInstant(u64);

impl CoarseInstant {
    /// rustix calls the kernel's vDSO itself, which saves two calls in each admission.
    #[cfg(target_os = "linux")]
    #[inline]
    pub(crate) fn now() -> Self {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        Self(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
    }

    #[cfg(not(target_os = "linux"))]
    #[inline]
    pub(crate) fn now() -> Self {
        // Updating the library's cache would make every thread write to one atomic.
        let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
        Self(coarsetime::Duration::from_ticks(ticks).as_nanos())
    }

    pub(crate) fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
