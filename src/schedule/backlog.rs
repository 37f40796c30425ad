//! Has a runtime's workers wake the tasks of a great many streams that were closed at once.
//!
//! If the caller woke them all, they would overflow into the queue that the workers share, and each
//! would have left the cache before it ran. A worker instead wakes a few, runs them, and comes back.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::iter;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::registry::contain;
use crate::sync::Mutex;

/// Well within the 256 that a worker's own queue holds.
const WAKES_PER_TURN: usize = 100;

/// Each task that helps has a reference. Whatever the last leaves is woken as it is dropped.
type Queue = Arc<Mutex<VecDeque<Batch>>>;

#[derive(Default)]
pub(crate) struct Backlog(Option<Queue>);

impl Backlog {
    /// Outside a multi-threaded runtime, it wakes them before it returns.
    pub(crate) fn wake(&mut self, wakers: Vec<Waker>) {
        if wakers.is_empty() {
            return;
        }
        let batch = Batch(wakers);
        if let Ok(runtime) = Handle::try_current()
            && runtime.runtime_flavor() == RuntimeFlavor::MultiThread
        {
            let queue = self.0.get_or_insert_default();
            queue.lock().push_back(batch);
            if Arc::strong_count(queue) <= runtime.metrics().num_workers() {
                runtime.spawn(help(queue.clone()));
            }
        }
    }
}

fn help(queue: Queue) -> impl Future<Output = ()> {
    let mut batch = Batch::default();
    poll_fn(move |cx| {
        if batch.0.is_empty() {
            let Some(next) = queue.lock().pop_front() else { return Poll::Ready(()) };
            batch = next;
        }
        batch.wake(WAKES_PER_TURN);
        // Behind those that were just woken. `yield_now` would also wait for the I/O driver.
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Dropping it wakes the rest, so a runtime that shuts down strands nobody.
#[derive(Default)]
struct Batch(Vec<Waker>);

impl Batch {
    /// Newest first, so that whoever joins the tasks in order is woken once a batch, not once a task.
    fn wake(&mut self, limit: usize) {
        iter::from_fn(|| self.0.pop()).take(limit).for_each(|waker| contain(|| waker.wake()));
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.wake(usize::MAX);
    }
}
