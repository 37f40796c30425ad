//! Running a model. A lost wake-up shows as a deadlock, which loom reports.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::stream::{self, Pending};
use loom::thread::{self, JoinHandle};

use crate::manager::ShutdownManager;
use crate::registry::Reason;
use crate::schedule::driver;
use crate::scope::ShutdownInProgress;
use crate::stream::Tracked;
use crate::sync;

pub const GRACE: Duration = Duration::from_secs(1);

pub fn model(test: fn()) {
    model_with_preemptions(3, test);
}

pub fn model_with_preemptions(bound: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.max_branches = 10_000;
    builder.check(move || {
        let whole = move || {
            // Lifetimes are random, and loom needs every run to take the same steps.
            fastrand::seed(1);
            test();
            driver::forget_timers();
        };
        spawn(0, whole).join().unwrap();
    });
}

/// Loom's default stack is too small for a debug build of a page.
pub fn spawn<T: Send + 'static>(
    shard: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let thread = thread::Builder::new().stack_size(1 << 15).spawn(move || {
        sync::use_shard(shard);
        work()
    });
    thread.unwrap()
}

pub fn beside<T: Send + 'static>(
    manager: &ShutdownManager,
    work: impl FnOnce(&ShutdownManager) -> T + Send + 'static,
) -> JoinHandle<T> {
    let manager = manager.clone();
    spawn(1, move || work(&manager))
}

pub fn idle(manager: &ShutdownManager) -> Tracked<Pending<()>> {
    manager.track(stream::pending())
}

pub fn now<F: Future>(future: F) -> Option<F::Output> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

pub fn reason(item: Option<Result<(), ShutdownInProgress>>) -> Reason {
    item.expect("a stream that is cut short must not look complete").unwrap_err().reason()
}
