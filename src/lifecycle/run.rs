//! Running a lifecycle: starting its phases, waiting for a reason to stop, and stopping them.

use std::future::pending;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future};
use tokio::task;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::hooks::{Hook, Phase, Running};
use super::parts::{Hooks, Parts};
use super::report::{HookFailure, LifecycleReport};
use super::workers::{self, Workers};
use crate::manager::ShutdownManager;
use crate::registry::{Tally, catch_panic};
use crate::schedule::plan::Stage;
use crate::scope::{Scope, ShutdownReport, Status};

const DEFAULT_PHASE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a phase gets once there is no time left. It covers a forced server's flush and cut.
const LAST_CHANCE: Duration = Duration::from_millis(500);

pub(super) async fn run(
    mut parts: Parts,
    stop: impl Future<Output = ()>,
    deadline: Duration,
    hurried: CancellationToken,
) -> LifecycleReport {
    let ready = mem::take(&mut parts.ready);
    let mut run = Run::new(parts, hurried.clone());
    let managers = run.managers.clone();
    let mut stop = pin!(either(stop, any_root_shut_down(managers.clone())));
    if run.start(stop.as_mut()).await {
        run.serve(ready, stop).await;
    }

    let began = Instant::now();
    let watchdog = async {
        let _ = timeout(deadline, hurried.cancelled()).await;
        hurried.cancel();
        managers.iter().for_each(ShutdownManager::force);
        catch_panic(|| tracing::warn!("out of time: hurrying"));
        pending().await
    };
    let mut report = tokio::select! {
        biased;
        report = watchdog => report,
        report = run.stop() => report,
    };
    (report.elapsed, report.hurried) = (began.elapsed(), hurried.is_cancelled());
    report
}

struct Run {
    /// In the order of starting. Stop hooks that have nothing to stop are removed.
    phases: Vec<(Phase, Hooks)>,
    managers: Vec<ShutdownManager>,
    workers: Workers,
    /// The servers, which run from the outset so that probes are answered. At the stop, the wait for
    /// each manager that has no server is added.
    flushes: Running<ShutdownReport>,
    serverless: Vec<ShutdownManager>,
    hurried: CancellationToken,
    report: LifecycleReport,
}

impl Run {
    fn new(mut parts: Parts, hurried: CancellationToken) -> Self {
        parts.phases.entry(Phase::STREAMS).or_default();
        let managers = Vec::from_iter(parts.managers.iter().map(|it| it.manager.clone()));
        let mut run = Self {
            phases: parts.phases.into_iter().collect(),
            workers: Workers::new(&managers),
            managers,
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
                None => run.serverless.push(registered.manager),
            }
        }
        run
    }

    /// Returns whether everything started.
    async fn start(&mut self, mut stop: impl Future<Output = ()> + Unpin) -> bool {
        let mut going = self.report.failures.is_empty();
        for (phase, hooks) in &mut self.phases {
            if !going {
                hooks.stop.clear();
                continue;
            }
            let known = self.report.failures.len();
            let mut starting = Running::spawn(hooks.start.drain(..));
            while going {
                tokio::select! {
                    biased;
                    end = self.workers.ended() => note_worker(&mut self.report, end, &mut stop),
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
            if going {
                self.workers.start(*phase, mem::take(&mut hooks.workers));
            }
        }
        going
    }

    /// Opens admission, and waits for a reason to stop.
    async fn serve(&mut self, ready: Vec<Hook>, mut stop: impl Future<Output = ()> + Unpin) {
        self.set_base_stage(None);
        catch_panic(|| tracing::info!("started"));
        // A process that is about to stop must not announce itself.
        if !has_resolved(&mut stop) {
            let mut ready = Running::spawn(ready);
            tokio::select! {
                biased;
                end = self.workers.ended() => note_worker(&mut self.report, end, &mut stop),
                failure = ready.failure() => self.report.fail(failure),
                () = &mut stop => {}
                Some(result) = self.flushes.next() => self.report.note(result),
            }
        }
        self.set_base_stage(Some(Stage::Unready));
    }

    fn set_base_stage(&self, stage: Option<Stage>) {
        self.managers.iter().for_each(|manager| manager.as_scope().set_base_stage(stage));
    }
}

/// Stopping the phases in the reverse order, each within its time.
impl Run {
    async fn stop(mut self) -> LifecycleReport {
        catch_panic(|| tracing::info!("stopping"));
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
        self.note_passivation_failures();
        self.report
    }

    /// A cursor that was not saved is a failure, whether its hook failed or is still running.
    fn note_passivation_failures(&mut self) {
        let mut checked: Vec<&Scope> = Vec::new();
        // Parents come first, and their reports cover their scopes.
        for scope in self.managers.iter().map(ShutdownManager::as_scope) {
            if !checked.iter().any(|above| scope.is_within(above)) {
                checked.push(scope);
                let Tally { failed_hooks, running_hooks, .. } = scope.report().total;
                if let count @ 1.. = failed_hooks + running_hooks {
                    let name = format!("passivation in {}", scope.policy().name).into();
                    self.report.fail(HookFailure::new(
                        name,
                        format!("hooks that did not succeed: {count}"),
                    ));
                }
            }
        }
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
                manager.flush(manager.as_scope().servers().closed()).await;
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
    hurried: &CancellationToken,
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
        () = hurried.cancelled().then(|()| sleep(LAST_CHANCE)) => {}
    }
    results.extend(running.give_up("it did not stop in time"));
    results
}

/// A worker may have seen the reason to stop first, as when it reads a stream that has been closed.
fn note_worker(report: &mut LifecycleReport, end: HookFailure, stop: impl Future<Output = ()>) {
    if !(workers::is_normal_end(&end) && has_resolved(stop)) {
        report.fail(end);
    }
}

fn has_resolved(future: impl Future<Output = ()>) -> bool {
    task::unconstrained(future).now_or_never().is_some()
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
