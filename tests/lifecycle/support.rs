//! Hooks that write down when they ran.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stream_shutdown::BoxError;
use stream_shutdown::lifecycle::{Lifecycle, LifecycleReport};
use tokio::time::{Instant, sleep};

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone)]
pub struct Journal {
    began: Instant,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Journal {
    pub fn new() -> Self {
        Self { began: Instant::now(), lines: Arc::default() }
    }

    pub fn note(&self, what: &str) {
        self.lines.lock().unwrap().push(format!("{what} at {:?}", self.began.elapsed()));
    }

    /// Takes this many seconds, and is noted when it ends.
    pub fn hook(
        &self,
        what: &str,
        seconds: u64,
    ) -> impl Future<Output = Result<(), BoxError>> + use<> {
        let (journal, what) = (self.clone(), what.to_owned());
        async move {
            sleep(secs(seconds)).await;
            journal.note(&what);
            Ok(())
        }
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }
}

pub async fn stop_after(lifecycle: Lifecycle, seconds: u64) -> LifecycleReport {
    lifecycle.run_until(sleep(secs(seconds))).await
}

pub fn failures(report: &LifecycleReport) -> Vec<String> {
    report.failures().iter().map(ToString::to_string).collect()
}

/// Whether another task of a single-threaded runtime runs while `step` is awaited in a loop.
pub async fn lets_others_run(mut step: impl AsyncFnMut()) -> bool {
    let other = tokio::spawn(async {});
    for _ in 0..10_000 {
        step().await;
    }
    other.is_finished()
}
