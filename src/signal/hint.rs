//! Tells a person who has pressed Ctrl-C why the process is still running.

use std::io::{self, Write};
use std::time::Duration;

use tokio::sync::watch;

use super::escalation::Escalation;
use super::os::SIGINT;
use crate::manager::ShutdownManager;
use crate::registry::{Waiting, catch_panic};
use crate::schedule::plan::Stage;

/// A stop that takes less than this needs no explaining.
const PATIENCE: Duration = Duration::from_millis(500);

/// Prints one line, if a Ctrl-C begins a stop that is then slow. `awaited` lists what the stop is waiting
/// for, and is empty once it is over.
pub(super) async fn explain(
    mut signals: watch::Receiver<Escalation>,
    awaited: impl Fn() -> Vec<String> + Send + 'static,
) {
    let first = signals.wait_for(|state| state.first_signal.is_some()).await;
    if first.ok().and_then(|state| state.first_signal) != Some(SIGINT) {
        return;
    }
    tokio::time::sleep(PATIENCE).await;
    if signals.borrow().is_forced() {
        return;
    }
    // Writing may block, and this thread must go on receiving signals. Starting another may fail.
    catch_panic(|| {
        tokio::task::spawn_blocking(move || {
            let what = awaited().join(", ");
            if !what.is_empty() {
                let line = format!("Waiting for {what}. Press Ctrl-C again to stop now.\n");
                let _ = io::stderr().write_all(line.as_bytes());
            }
        });
    });
}

impl ShutdownManager {
    /// What its shutdown is waiting for, in words. It is empty if none is under way.
    pub(crate) fn awaited(&self) -> Vec<String> {
        let (scope, report) = (self.as_scope(), self.report());
        if !scope.status().is_shutting_down() || scope.is_stop_over(0) {
            return Vec::new();
        }
        if report.stage() == Stage::Unready {
            return vec!["the readiness delay".to_owned()];
        }
        let mut awaited = Vec::from_iter(report.waiting().iter().map(Waiting::to_string));
        let others = report.counts().held().saturating_sub(awaited.len() as u64);
        match (report.held().first(), others) {
            (Some(oldest), 1) if awaited.is_empty() => {
                awaited.push(format!("a stream or task from {}", oldest.location()));
            }
            (Some(oldest), 2..) if awaited.is_empty() => {
                awaited.push(format!(
                    "{others} streams or tasks, the oldest from {}",
                    oldest.location()
                ));
            }
            (_, 1..) => awaited.push(format!("and {others} more")),
            (_, 0) if awaited.is_empty() => awaited.push("connections to close".to_owned()),
            (_, 0) => {}
        }
        awaited
    }
}
