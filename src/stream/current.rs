//! The work whose code is running on this thread. It is the only ambient state in the crate.
//!
//! It is set around each poll, as a `tracing` span is, so it follows a future from thread to thread
//! and does not pass to the tasks that the future spawns.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use super::work::Work;
use crate::registry::{Kind, Site};
use crate::scope::{Admission, Scope, Ticket};

thread_local! {
    /// The innermost is last. There are several when a lifecycle has several managers, or when one
    /// permit's future runs inside another's.
    static CURRENT: RefCell<Vec<Arc<Work>>> = const { RefCell::new(Vec::new()) };
}

/// Calls `code` with `work` as the current work.
pub(crate) fn enter<T>(work: &Arc<Work>, code: impl FnOnce() -> T) -> T {
    /// Leaves even if the code panics.
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            let _ = CURRENT.try_with(|current| current.borrow_mut().pop());
        }
    }

    // `try_with` fails only while the thread is exiting. Nothing is current then.
    let _ = CURRENT.try_with(|current| current.borrow_mut().push(work.clone()));
    let _leave = Leave;
    code()
}

/// Polls `future` with `work` as the current work.
pub(crate) async fn run<F: Future>(work: &Arc<Work>, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| enter(work, || future.as_mut().poll(cx))).await
}

/// The work that a stream belongs to if it is started now, provided that its output has an owner.
pub(crate) fn owned_work() -> Option<Arc<Work>> {
    let innermost = CURRENT.try_with(|current| current.borrow().last().cloned());
    innermost.ok()??.owned_work()
}

/// Admits a newcomer while the scope is open, and after that only what current work starts.
pub(crate) fn admit(scope: &Scope, kind: Kind, site: Site) -> Option<Ticket> {
    Ticket::admit(scope, Admission::New, kind, site).or_else(|| {
        // It is a copy, because an admission may wake code that enters other work.
        let current = CURRENT.try_with(|current| current.borrow().clone()).ok()?;
        let admit = |work: &Arc<Work>| {
            Ticket::admit(scope, Admission::StartedBy(&work.scope()), kind, site)
        };
        current.iter().rev().find_map(admit)
    })
}
