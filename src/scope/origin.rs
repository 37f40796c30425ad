//! Making a scope's errors without a lock or a reference count that threads share.
//!
//! A million streams may ask for their error at once. So each thread keeps its own copy of the last
//! [`Origin`] that it used, and a version number tells whether that is the one wanted.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::error::Origin;
use super::{Scope, ShutdownInProgress};
use crate::registry::Reason;

thread_local! {
    static LAST_USED: RefCell<Option<(u64, Arc<Origin>)>> = const { RefCell::new(None) };
}

/// A number that no other scope, and no other hand-over address of this scope, has had.
pub(super) fn new_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    // Relaxed: the number publishes nothing.
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Scope {
    /// This runs no foreign code, so it may be called under a lock.
    pub(crate) fn error(&self, reason: Reason) -> ShutdownInProgress {
        let version = self.shared.published.origin_version();
        let cached = LAST_USED.try_with(|last| {
            let last = last.borrow();
            last.as_ref().filter(|(of, _)| *of == version).map(|(_, origin)| origin.clone())
        });
        let origin = cached.ok().flatten().unwrap_or_else(|| self.new_origin(version));
        ShutdownInProgress::new(origin, reason, self.shared.tree.root_is_running())
    }

    #[cold]
    fn new_origin(&self, version: u64) -> Arc<Origin> {
        let origin = Arc::new(Origin {
            scope: self.policy().name.clone(),
            retry_after: self.policy().retry_after,
            hand_over: self.shared.published.hand_over(),
        });
        // It fails only while the thread is exiting.
        let _ = LAST_USED.try_with(|last| last.replace(Some((version, origin.clone()))));
        origin
    }
}
