//! The bounded waits that follow a shutdown, for servers and lifecycles.

use std::future::pending;
use std::pin::pin;

use tokio::time::{Instant, sleep, sleep_until};

use super::handle::ShutdownManager;
use crate::registry::Waiting;
use crate::schedule::driver;
use crate::scope::{PROGRESS_LOG_EVERY, ShutdownReport, Status};

impl ShutdownManager {
    /// Waits for a shutdown. Then it waits for `uncounted` work, such as connections, which has the
    /// flush timeout or the rest of the grace period, whichever is longer. Last it waits for release,
    /// until the flush timeout. It returns the requests that are left.
    pub(crate) async fn flush(&self, uncounted: impl Future<Output = ()>) -> Vec<Waiting> {
        self.closed().await;
        self.wait_for(uncounted, Status::cut_at).await;
        self.wait_for(self.released(), |status| status.flush_until).await;
        self.report().waiting
    }

    /// Logs what is left each second, until `done` resolves or the time is up.
    async fn wait_for(&self, done: impl Future<Output = ()>, limit: fn(Status) -> Option<Instant>) {
        let mut done = pin!(done);
        loop {
            tokio::select! {
                biased;
                () = &mut done => return,
                () = self.until_the_time(limit) => return,
                () = sleep(PROGRESS_LOG_EVERY) => self.as_scope().log_progress(),
            }
        }
    }

    /// Waits for an instant that depends on the status, and that a force may bring forward.
    pub(crate) async fn until_the_time(&self, time: impl Fn(Status) -> Option<Instant>) {
        loop {
            let (changed, status) = (self.as_scope().changed(), self.as_scope().status());
            let is_due = async {
                match time(status) {
                    Some(time) => sleep_until(time).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = is_due => return,
                () = changed => {}
            }
        }
    }

    /// The report as it stands, with the time since the shutdown began. It names the requests that the
    /// flush has `left`, and those that had run out of time before.
    pub(crate) fn last_report(&self, mut left: Vec<Waiting>) -> ShutdownReport {
        Waiting::add_to(&mut left, &self.as_scope().out_of_time());
        let mut report = ShutdownReport { waiting: left, ..self.report() };
        if let Some(plan) = self.as_scope().status().plan {
            report.elapsed = driver::now() - plan.began;
        }
        report
    }
}
