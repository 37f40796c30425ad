//! The work whose code is running on this thread. It is the only ambient state in the crate.
//!
//! It is set around each poll, as a `tracing` span is, so it follows a future from thread to thread
//! and does not pass to the tasks that the future spawns.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use super::work::Work;
use crate::registry::{Kind, Outcome, Site};
use crate::scope::{Admission, Scope, Ticket};

#[derive(Clone)]
struct Entered {
    work: Arc<Work>,
    /// Whether the code makes the work's output, as a handler does and a task beside it does not.
    is_called_by_owner: bool,
}

thread_local! {
    /// The innermost is last. There are several when a lifecycle has several managers, or when one
    /// permit's future runs inside another's.
    static CURRENT: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

/// Calls code of the work's owner, with `work` as the current work.
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) fn enter<T>(work: &Arc<Work>, code: impl FnOnce() -> T) -> T {
    within(Entered { work: work.clone(), is_called_by_owner: true }, code)
}

fn within<T>(entered: Entered, code: impl FnOnce() -> T) -> T {
    /// Leaves even if the code panics.
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            let _ = CURRENT.try_with(|current| current.borrow_mut().pop());
        }
    }

    // `try_with` fails only while the thread is exiting. Nothing is current then.
    let _ = CURRENT.try_with(|current| current.borrow_mut().push(entered));
    let _leave = Leave;
    code()
}

/// Polls `future` with `work` as the current work.
pub(crate) async fn run<F: Future>(work: &Arc<Work>, future: F) -> F::Output {
    let mut future = pin!(future);
    let entered = || Entered { work: work.clone(), is_called_by_owner: false };
    poll_fn(|cx| within(entered(), || future.as_mut().poll(cx))).await
}

/// The work that a stream belongs to if it is started now, provided that its output has an owner.
pub(crate) fn owned_work() -> Option<Arc<Work>> {
    let innermost = CURRENT.try_with(|current| current.borrow().last().cloned());
    innermost.ok()??.work.owned_work()
}

/// Whether the code that is running was called by this work's owner.
pub(super) fn is_called_by_owner(work: &Arc<Work>) -> bool {
    let is_its = |entered: &Entered| entered.is_called_by_owner && Arc::ptr_eq(&entered.work, work);
    CURRENT.try_with(|current| current.borrow().iter().any(is_its)).unwrap_or(false)
}

/// The innermost is first. It is a copy, because what the caller does may enter other work.
fn all() -> Vec<Arc<Work>> {
    let copy = |current: &[Entered]| current.iter().rev().map(|it| it.work.clone()).collect();
    CURRENT.try_with(|current| copy(&current.borrow())).unwrap_or_default()
}

/// Admits a newcomer while the scope is open, and after that only what current work starts.
pub(crate) fn admit(scope: &Scope, kind: Kind, site: Site) -> Option<Ticket> {
    let admit = |admission: Admission<'_>| Ticket::admit(scope, admission, kind, site);
    admit(Admission::New)
        .or_else(|| all().iter().find_map(|work| admit(Admission::StartedBy(&work.scope()))))
}

/// Current work that is waiting for a scope's stop. That stop would wait for the work in turn, so the
/// work does not count until this is dropped.
pub(crate) struct AwaitingStop(Vec<Arc<Work>>);

impl AwaitingStop {
    pub(crate) fn new(scope: &Scope) -> Self {
        let mut works = all();
        works.retain(|work| work.scope().is_within(scope));
        for work in &works {
            work.count_as(Outcome::Finished);
            work.change(|holders| holders.awaited_stops += 1);
        }
        Self(works)
    }
}

impl Drop for AwaitingStop {
    fn drop(&mut self) {
        self.0.iter().for_each(|work| work.change(|holders| holders.awaited_stops -= 1));
    }
}
