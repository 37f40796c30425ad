//! Stopping the phases in descending order, each within its time.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::sleep;

use super::hooks::{Hook, Running};
use super::run::Run;
use super::{HookFailure, LifecycleReport, Phase, workers};
use crate::manager::ShutdownManager;
use crate::registry::contain;
use crate::scope::ShutdownReport;

const DEFAULT_PHASE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a phase gets once there is no time left. It covers a forced server's flush and cut.
const LAST_CHANCE: Duration = Duration::from_millis(500);

impl Run {
    pub(super) async fn stop(mut self) -> LifecycleReport {
        contain(|| tracing::info!("stopping"));
        for (phase, hooks) in mem::take(&mut self.phases).into_iter().rev() {
            let mut stopping = self.workers.stop(phase);
            hooks.stop.into_iter().for_each(|hook| stopping.add(hook));
            let limit = sleep(hooks.timeout.unwrap_or(DEFAULT_PHASE_TIMEOUT));
            let hurried = self.hurried.clone();
            let streams = async {
                if phase == Phase::STREAMS {
                    self.stop_streams(hooks.timeout).await
                } else {
                    Vec::new()
                }
            };
            let (mut results, reports) = tokio::join!(finish(stopping, limit, &hurried), streams);
            results.retain(|result| !result.as_ref().is_err_and(workers::is_normal_end));
            self.report.note_all(results);
            reports.into_iter().for_each(|result| self.report.note(result));
        }
        self.report
    }

    async fn stop_streams(
        &mut self,
        limit: Option<Duration>,
    ) -> Vec<Result<ShutdownReport, HookFailure>> {
        // Parents first, so that a scope follows its parent's plan and does not make its own.
        self.managers.sort_by_key(|manager| manager.as_scope().depth());
        for manager in &self.managers {
            if !manager.as_scope().status().is_shutting_down() {
                manager.shutdown();
            }
        }
        let mut flushes = mem::replace(&mut self.flushes, Running::spawn([]));
        for manager in self.serverless.drain(..) {
            let name = Arc::clone(&manager.as_scope().policy().name);
            let future = async move {
                // A server that was spawned, and not registered, still has last bytes to send.
                manager.flush(manager.as_scope().flushers().closed()).await;
                Ok(manager.last_report())
            };
            flushes.add(Hook { name, future: future.boxed() });
        }
        let out_of_time = async {
            sleep(limit.unwrap_or(Duration::MAX)).await;
            self.managers.iter().for_each(ShutdownManager::force);
            sleep(LAST_CHANCE).await;
        };
        finish(flushes, out_of_time, &self.hurried).await
    }
}

async fn finish<T: Send + 'static>(
    mut running: Running<T>,
    out_of_time: impl Future<Output = ()>,
    hurried: &watch::Sender<bool>,
) -> Vec<Result<T, HookFailure>> {
    let mut results = Vec::new();
    let all_ended = async {
        while let Some(result) = running.next().await {
            results.push(result);
        }
    };
    tokio::select! {
        () = all_ended => {}
        () = out_of_time => {}
        () = until_hurried(hurried).then(|()| sleep(LAST_CHANCE)) => {}
    }
    results.extend(running.give_up("it did not stop in time"));
    results
}

pub(super) async fn until_hurried(hurried: &watch::Sender<bool>) {
    let _ = hurried.subscribe().wait_for(|hurried| *hurried).await;
}
