//! The bounded waits that follow a shutdown, for servers and lifecycles.

use std::future::pending;

use tokio::time::{Instant, sleep_until};

use super::handle::ShutdownManager;
use crate::schedule::driver;
use crate::scope::{ShutdownReport, Status};

impl ShutdownManager {
    /// Waits for a shutdown. Then it waits for `uncounted` work, such as connections, which has the
    /// flush timeout or the rest of the grace period, whichever is longer. Last it waits for release,
    /// until the flush timeout.
    pub(crate) async fn flush(&self, uncounted: impl Future<Output = ()>) {
        self.closed().await;
        tokio::select! {
            biased;
            () = uncounted => {}
            () = self.until_the_time(Status::cut_at) => {}
        }
        tokio::select! {
            biased;
            () = self.released() => {}
            () = self.until_the_time(|status| status.flush_until) => {}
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

    /// The report as it stands, with the time since the shutdown began.
    pub(crate) fn last_report(&self) -> ShutdownReport {
        let mut report = self.report();
        if let Some(plan) = self.as_scope().status().plan {
            report.elapsed = driver::now() - plan.began;
        }
        report
    }
}
