//! The bounded wait that follows a shutdown, for servers and lifecycles.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::manager::ShutdownManager;
use crate::schedule::driver;
use crate::schedule::plan::Strength;
use crate::scope::{ShutdownReport, Status};

const FLUSH_WHEN_FORCED: Duration = Duration::from_millis(100);

impl ShutdownManager {
    /// Waits for a shutdown, and then for release and for `also`, or for the flush timeout.
    pub(crate) async fn flush(&self, also: impl Future<Output = ()>) {
        self.closed().await;
        let flushed = async {
            also.await;
            self.released().await;
        };
        let forced = self.as_scope().until(is_forced);
        tokio::select! {
            _ = timeout(self.as_scope().policy().flush_timeout, flushed) => {}
            () = async { forced.await; sleep(FLUSH_WHEN_FORCED).await } => {}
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

fn is_forced(status: Status) -> bool {
    status.plan.is_some_and(|plan| plan.strength == Strength::Force)
}

#[cfg(feature = "http")]
impl crate::scope::Scope {
    /// Shortens a wait to half of the time that there is to flush, so that what follows it has the
    /// other half.
    pub(crate) fn within_flush(&self, wait: Duration) -> Duration {
        let forced = if is_forced(self.status()) { FLUSH_WHEN_FORCED } else { Duration::MAX };
        wait.min(self.policy().flush_timeout.min(forced) / 2)
    }
}
