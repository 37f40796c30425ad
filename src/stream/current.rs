//! The work whose code is running on this thread. It is the only ambient state in the crate.
//!
//! It is set around each poll, as a `tracing` span is, so it follows a future from thread to thread
//! and does not pass to the tasks that the future spawns.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::ptr;
use std::sync::Arc;

use super::work::{self, Holder, MetBy, Owner, Work};
use crate::registry::{Kind, Outcome, Site};
use crate::scope::{Admission, Scope, Ticket};

thread_local! {
    /// The innermost is last. There are several when a lifecycle has several managers, or when one
    /// permit's future runs inside another's.
    static CURRENT: RefCell<Vec<(Arc<dyn Work>, MetBy)>> = const { RefCell::new(Vec::new()) };
}

/// Calls code with `work` as the current work. `whose` says whether that code makes the work's output,
/// as a handler does and a task beside it does not.
#[inline]
pub(crate) fn enter<T>(work: Arc<dyn Work>, whose: MetBy, code: impl FnOnce() -> T) -> T {
    let _entered = Entered::new(work, whose);
    code()
}

/// Leaves even if the code panics.
struct Entered;

impl Entered {
    #[inline]
    fn new(work: Arc<dyn Work>, whose: MetBy) -> Self {
        // `try_with` fails only while the thread is exiting. Nothing is current then.
        let _ = CURRENT.try_with(|current| current.borrow_mut().push((work, whose)));
        Self
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        let _ = CURRENT.try_with(|current| current.borrow_mut().pop());
    }
}

/// Polls `future` with `work` as the current work.
pub(crate) async fn run<F: Future>(work: &Arc<dyn Work>, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|cx| enter(work.clone(), MetBy::Task, || future.as_mut().poll(cx))).await
}

/// Who must hear of a stream that is started now.
pub(crate) fn owner() -> Option<Arc<dyn Owner>> {
    let innermost = CURRENT.try_with(|current| Some(current.borrow().last()?.0.clone()));
    owner_of(innermost.ok()??)
}

/// The work's owner, unless that has finished its output.
pub(super) fn owner_of(work: Arc<dyn Work>) -> Option<Arc<dyn Owner>> {
    work.owner().filter(|owner| owner.state().is_held_by_its_owner())
}

/// Whether the code that is running is this owner's own.
pub(super) fn met_by(owner: &dyn Owner) -> MetBy {
    let is_its = |(work, whose): &(Arc<dyn Work>, MetBy)| {
        *whose == MetBy::Owner && ptr::eq(work.state(), owner.state())
    };
    match CURRENT.try_with(|current| current.borrow().iter().any(is_its)) {
        Ok(true) => MetBy::Owner,
        _ => MetBy::Task,
    }
}

/// The innermost is first. It is a copy, because what the caller does may enter other work.
fn all() -> Vec<Arc<dyn Work>> {
    let copy = |current: &RefCell<Vec<(Arc<dyn Work>, _)>>| {
        current.borrow().iter().rev().map(|(work, _)| work.clone()).collect()
    };
    CURRENT.try_with(copy).unwrap_or_default()
}

/// Admits a newcomer while the scope is open, and after that only what current work starts.
pub(crate) fn admit(scope: &Scope, kind: Kind, site: Site) -> Option<Ticket> {
    let admit = |admission: Admission<'_>| Ticket::admit(scope, admission, kind, site);
    let started_by = |work: &Arc<dyn Work>| admit(Admission::StartedBy(&work.state().scope()));
    admit(Admission::New).or_else(|| all().iter().find_map(started_by))
}

/// Current work that is waiting for a scope's stop. That stop would wait for the work in turn, so the
/// work does not count until this is dropped. A server or a lifecycle still waits for it.
pub(crate) struct AwaitingStop(Vec<Arc<dyn Work>>);

impl AwaitingStop {
    pub(crate) fn new(scope: &Scope) -> Self {
        let mut works = all();
        works.retain(|work| work.state().scope().is_within(scope));
        for work in &works {
            work.state().count_as(Outcome::Finished);
            work::await_stop(work);
        }
        Self(works)
    }
}

impl Drop for AwaitingStop {
    fn drop(&mut self) {
        for work in &self.0 {
            work::release(work, Holder::AwaitedStop);
        }
    }
}
