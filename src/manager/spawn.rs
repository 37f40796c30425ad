//! Tasks that a stop waits for.

use std::panic::Location;

use tokio::task::JoinHandle;

use super::handle::ShutdownManager;
use crate::registry::catch_panic;
use crate::schedule::driver;
use crate::schedule::plan::Stage;
use crate::scope::{Listed, Ticket};
use crate::stream::Permit;

/// # Background work
impl ShutdownManager {
    /// Spawns a task that a stop waits for: a server or a lifecycle until the
    /// [deadline](crate::Builder::deadline), and [`released`](Self::released) for as long as it takes.
    ///
    /// It is never refused, even after the close or from a `Drop`, because that is when bills and audit
    /// rows are written. If the stop is already over it still runs, and a warning is logged. It runs as
    /// [admitted work](Permit::run) does, and is not cancelled. Reports name it by the line that spawned it.
    ///
    /// It is for work that ends by itself. A loop that never does would hold every stop until its
    /// deadline, so end it at [`draining`](Self::draining), or make it a lifecycle's worker.
    ///
    /// ```
    /// # async fn write_bill() {}
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let streams = stream_shutdown::ShutdownManager::close_immediately();
    /// let bill = streams.spawn(write_bill());
    /// streams.shutdown();
    /// streams.released().await;
    /// assert!(bill.is_finished() && streams.report().is_clean());
    /// # }
    /// ```
    ///
    /// Outside a tokio runtime, the task runs on the thread that this crate keeps for its timers. It must
    /// not block there, and has no sockets.
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (scope, site) = (self.as_scope(), Location::caller());
        let permit = Permit::for_task(Ticket::for_task(scope, site), site);
        let listing = (scope.stage() == Stage::Stopped).then(|| scope.list(Listed::SpawnedLate));
        if scope.is_stop_over(1) {
            let scope = &*scope.policy().name;
            catch_panic(|| {
                tracing::warn!(scope, %site, "a task was spawned after the stop: nothing waits for it");
            });
        }
        driver::spawn(async move {
            // The permit is dropped first, so that whoever waits for the listing finds the task released.
            let _listing = listing;
            let permit = permit;
            let output = permit.clone().run(future).await;
            permit.count_as_finished();
            output
        })
    }
}
