//! The bounded waits that follow a shutdown, for servers and lifecycles.

use std::future::pending;
use std::pin::pin;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::handle::ShutdownManager;
use crate::scope::{LateWork, PROGRESS_LOG_EVERY, Status};

impl ShutdownManager {
    /// Waits for a shutdown, and then for all that may follow it:
    ///
    /// - `connections` have the flush timeout, from the close or from the end of the last ordinary work,
    ///   or the rest of the grace period if that is longer.
    /// - Closed streams have the flush timeout to be released.
    /// - Ordinary work has until the deadline.
    ///
    /// The caller then cuts what is left, and calls [`Self::finish_work`]. Work that awaits the release is
    /// waited for only there, because it may be the cut that releases the last stream.
    pub(crate) async fn flush(&self, connections: impl Future<Output = ()>) {
        self.closed().await;
        self.wait_for(connections, Status::connections_end_at).await;
        self.wait_for(self.released(), |status| status.flush_until).await;
        let is_done = self.as_scope().until(|status| status.late_work != LateWork::UnderWay);
        self.wait_for(is_done.map(drop), Status::deadline).await;
    }

    /// Waits until a stopped manager has no ordinary work left, or its deadline has passed.
    pub(crate) async fn finish_work(&self) {
        if !self.wait_for(self.as_scope().all_work_ended(), Status::deadline).await {
            self.as_scope().give_up_on_late_tasks();
        }
    }

    /// Logs what is left each second, until `done` resolves or the time is up. Returns whether it resolved.
    async fn wait_for(
        &self,
        done: impl Future<Output = ()>,
        limit: fn(Status) -> Option<Instant>,
    ) -> bool {
        let mut done = pin!(done);
        loop {
            tokio::select! {
                biased;
                () = &mut done => return true,
                () = self.until_the_time(limit) => return false,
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
}
