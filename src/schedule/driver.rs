//! Runs a job on time: on the caller's runtime if there is one, and otherwise on a thread of ours.

use std::sync::{Mutex, PoisonError, mpsc};
use std::{future, io, thread};

use tokio::runtime::{self, Handle};
use tokio::task::JoinHandle;
use tokio::time::{self, Instant};

use crate::registry::{Listener, catch_panic};

pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Calls `step` at the instant that it last returned, or when `changed` fires, until it returns
/// `None`. An instant that has passed means "as soon as other tasks have had a turn".
pub(crate) fn drive(changed: Listener, step: impl FnMut() -> Option<Instant> + Send + 'static) {
    let rescue = Rescue(Some(Job { changed, step: Box::new(step) }));
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(rescue.run());
    }
}

/// Spawns a task on the caller's runtime, or on our thread if there is none.
pub(crate) fn spawn<F>(task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    // If no thread can be started either, there is no handle to return, and this panics as tokio's does.
    Handle::try_current().or_else(|_| fallback()).unwrap_or_else(|_| Handle::current()).spawn(task)
}

struct Job {
    changed: Listener,
    step: Box<dyn FnMut() -> Option<Instant> + Send>,
}

impl Job {
    async fn run(&mut self) {
        loop {
            self.changed.rearm();
            match (self.step)() {
                None => return,
                Some(next) if next <= now() => tokio::task::yield_now().await,
                Some(next) => _ = time::timeout_at(next, &mut self.changed).await,
            }
        }
    }
}

/// Moves an unfinished job to the fallback thread. That covers having no runtime, one that has shut
/// down or does so later, and one without a timer, where the task panics.
struct Rescue(Option<Job>);

impl Rescue {
    async fn run(mut self) {
        if let Some(job) = &mut self.0 {
            job.run().await;
        }
        self.0.take();
    }
}

impl Drop for Rescue {
    fn drop(&mut self) {
        let Some(mut job) = self.0.take() else { return };
        match fallback() {
            Ok(runtime) => drop(runtime.spawn(async move { job.run().await })),
            Err(error) => catch_panic(|| {
                tracing::error!(%error, "no timer thread: streams will close only if forced");
            }),
        }
    }
}

/// One thread for the whole process, since a runtime that shuts down may drop a job for each of
/// thousands of scopes. It starts when first needed, and sleeps while it has no job.
fn fallback() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = &*started {
        return Ok(runtime.clone());
    }
    // Built on the thread, because a runtime cannot be dropped in a task if the spawn fails.
    let (built, handle) = mpsc::channel();
    thread::Builder::new().name("stream-shutdown".into()).spawn(move || {
        match runtime::Builder::new_current_thread().enable_time().build() {
            Ok(runtime) => {
                let _ = built.send(Ok(runtime.handle().clone()));
                runtime.block_on(future::pending())
            }
            Err(error) => drop(built.send(Err(error))),
        }
    })?;
    Ok(started.insert(handle.recv().map_err(io::Error::other)??).clone())
}
