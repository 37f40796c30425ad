//! The way up, and the way down.

use std::future::pending;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::hooks::{Hook, Running};
use super::{HookFailure, Hooks, Lifecycle, LifecycleReport, Parts, Phase};
use crate::manager::ShutdownManager;
use crate::registry::contain;
use crate::schedule::plan::Stage;
use crate::scope::{ShutdownReport, Status};
use crate::signal::Signals;

const DEFAULT_PHASE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a phase gets once there is no time left. It covers a forced server's flush and cut.
const LAST_CHANCE: Duration = Duration::from_millis(500);

impl Lifecycle {
    /// Starts, waits for SIGTERM or Ctrl-C, and stops. A second signal [hurries](Self::hurried).
    ///
    /// It also stops when a registered server does, or when a registered manager that is not a scope
    /// is shut down directly.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running hooks and servers, and runs no stop hook.
    pub async fn run(self) -> LifecycleReport {
        let signals = Signals::listen().map_err(|error| {
            self.parts.lock().failures.push(HookFailure::new("signals".into(), error))
        });
        let Ok(mut signals) = signals else { return self.run_until(pending()).await };

        let (first, arrived) = tokio::sync::oneshot::channel();
        let hurried = self.hurried.clone();
        let listen = async move {
            signals.next().await;
            let _ = first.send(());
            signals.next().await;
            hurried.send_replace(true);
            pending().await
        };
        tokio::select! {
            report = self.run_until(arrived.map(drop)) => report,
            report = listen => report,
        }
    }

    /// Like [`run`](Self::run), but it stops when `stop` resolves, and does not listen for signals.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> LifecycleReport {
        let mut run = Run::new(mem::take(&mut *self.parts.lock()), self.hurried);
        let mut stop = pin!(either(stop, any_root_shut_down(run.managers.clone())));
        if run.start(stop.as_mut()).await {
            run.managers.iter().for_each(|manager| manager.as_scope().set_base_stage(None));
            contain(|| tracing::info!("started"));
            tokio::select! {
                () = stop => {}
                Some(result) = run.flushes.next() => run.report.note(result),
            }
            run.managers
                .iter()
                .for_each(|manager| manager.as_scope().set_base_stage(Some(Stage::Unready)));
        }

        let (began, hurried, managers) =
            (Instant::now(), run.hurried.clone(), run.managers.clone());
        let watchdog = async {
            let _ = timeout(self.deadline, until_hurried(&hurried)).await;
            hurried.send_replace(true);
            managers.iter().for_each(ShutdownManager::force);
            contain(|| tracing::warn!("out of time: hurrying"));
            pending().await
        };
        let mut report = tokio::select! {
            biased;
            report = watchdog => report,
            report = run.stop() => report,
        };
        (report.elapsed, report.hurried) = (began.elapsed(), *hurried.borrow());
        report
    }
}

struct Run {
    /// In ascending order. Stop hooks with nothing to stop are removed.
    phases: Vec<(Phase, Hooks)>,
    managers: Vec<ShutdownManager>,
    /// The servers, from the outset so that probes are answered, and later each other manager.
    flushes: Running<ShutdownReport>,
    serverless: Vec<ShutdownManager>,
    hurried: watch::Sender<bool>,
    report: LifecycleReport,
}

impl Run {
    fn new(mut parts: Parts, hurried: watch::Sender<bool>) -> Self {
        parts.phases.entry(Phase::STREAMS).or_default();
        let mut run = Self {
            phases: parts.phases.into_iter().collect(),
            managers: Vec::new(),
            flushes: Running::spawn([]),
            serverless: Vec::new(),
            hurried,
            report: LifecycleReport::new(parts.failures),
        };
        for registered in parts.managers {
            match registered.server {
                Some(server) => {
                    let name =
                        format!("server of {}", registered.manager.as_scope().policy().name).into();
                    run.flushes.add(Hook { name, future: server.err_into().boxed() });
                }
                None => run.serverless.push(registered.manager.clone()),
            }
            run.managers.push(registered.manager);
        }
        run
    }

    /// Returns whether everything started.
    async fn start(&mut self, mut stop: impl Future<Output = ()> + Unpin) -> bool {
        let mut going = self.report.failures.is_empty();
        for (_, hooks) in &mut self.phases {
            if !going {
                hooks.stop.clear();
                continue;
            }
            let known = self.report.failures.len();
            let mut starting = Running::spawn(hooks.start.drain(..));
            while going {
                tokio::select! {
                    biased;
                    result = starting.next() => match result {
                        None => break,
                        Some(Ok(())) => continue,
                        Some(Err(failure)) => self.report.fail(failure),
                    },
                    () = &mut stop => {}
                    Some(result) = self.flushes.next() => self.report.note(result),
                }
                going = false;
            }
            self.report.note_all(starting.give_up("its start was interrupted"));
            let failed = &self.report.failures[known..];
            hooks.stop.retain(|hook| failed.iter().all(|failure| failure.name() != &*hook.name));
        }
        going
    }

    async fn stop(mut self) -> LifecycleReport {
        contain(|| tracing::info!("stopping"));
        for (phase, hooks) in mem::take(&mut self.phases).into_iter().rev() {
            let stopping = Running::spawn(hooks.stop);
            let limit = sleep(hooks.timeout.unwrap_or(DEFAULT_PHASE_TIMEOUT));
            let hurried = self.hurried.clone();
            let streams = async {
                if phase == Phase::STREAMS {
                    self.stop_streams(hooks.timeout).await
                } else {
                    Vec::new()
                }
            };
            let (results, reports) = tokio::join!(finish(stopping, limit, &hurried), streams);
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

async fn either(one: impl Future<Output = ()>, other: impl Future<Output = ()>) {
    future::select(pin!(one), pin!(other)).await;
}

async fn any_root_shut_down(managers: Vec<ShutdownManager>) {
    let roots = managers.iter().map(ShutdownManager::as_scope).filter(|scope| scope.depth() == 0);
    let mut shutdowns: FuturesUnordered<_> =
        roots.map(|scope| scope.until(Status::is_shutting_down)).collect();
    if shutdowns.next().await.is_none() {
        pending().await
    }
}

async fn until_hurried(hurried: &watch::Sender<bool>) {
    let _ = hurried.subscribe().wait_for(|hurried| *hurried).await;
}
