//! Running a lifecycle: starting its phases, waiting for a reason to stop, and stopping them.

use std::collections::BTreeMap;
use std::future::pending;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future};
use tokio::task;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::budget::{Budget, LAST_CHANCE};
use super::hooks::{Hook, Phase, Running};
use super::parts::{Hooks, Parts, Registered, time_to_stop};
use super::report::{HookFailure, LifecycleReport};
use super::workers::{self, Workers};
use crate::manager::ShutdownManager;
use crate::registry::{Tally, catch_panic};
use crate::schedule::plan::{self, Stage};
use crate::scope::{Flushing, Scope, ShutdownReport, Status};
use crate::signal::Listener;
use crate::sync::Mutex;

const TOO_SLOW: &str = "it did not stop in time";

pub(super) async fn run(
    mut parts: Parts,
    stop: impl Future<Output = ()>,
    signals: &Listener,
    deadline: Option<Duration>,
    hurried: CancellationToken,
) -> LifecycleReport {
    let ready = mem::take(&mut parts.ready);
    let mut run = Run::new(parts, hurried.clone());
    let managers = run.managers.clone();
    signals.explain_ctrl_c(run.describer());
    let (stop, shut_down) = (pin!(stop), pin!(any_root_shut_down(&managers)));
    let mut stop = future::select(stop, shut_down).map(drop);
    if run.report.failures.is_empty() && run.start(&mut stop).await {
        run.serve(ready, stop).await;
    }

    let began = Instant::now();
    let budget = Budget::new(deadline, run.streams_need(), signals.pod_delay());
    let watchdog = async {
        let _ = timeout(budget.deadline, signals.force_requested()).await;
        signals.note_forced();
        hurried.cancel();
        managers.iter().for_each(ShutdownManager::force);
        catch_panic(|| tracing::warn!("out of time: hurrying"));
        pending().await
    };
    let mut report = tokio::select! {
        biased;
        report = watchdog => report,
        report = run.stop(budget, signals.pod_delay()) => report,
    };
    (report.elapsed, report.hurried) = (began.elapsed(), hurried.is_cancelled());
    report.log();
    report
}

/// A manager's scope, and its report from when the wait for its streams ended.
type Flushed = (Scope, ShutdownReport);

struct Run {
    phases: BTreeMap<Phase, Hooks>,
    /// The phase at which the start was interrupted, and its start hooks that were still running.
    interrupted: Option<(Phase, Running)>,
    managers: Vec<ShutdownManager>,
    workers: Workers,
    /// The servers, which run from the outset so that probes are answered. At the stop, the wait for
    /// each manager that has no server is added.
    flushes: Running<Flushed>,
    flushed: Vec<Flushed>,
    flushing: Vec<Flushing>,
    serverless: Vec<ShutdownManager>,
    hurried: CancellationToken,
    /// The names of the hooks and workers that the stop is waiting for.
    awaited: Arc<Mutex<Vec<Arc<str>>>>,
    /// Whether it is waiting for the managers too. Only the Ctrl-C hint reads it, so Relaxed is enough.
    awaits_managers: Arc<AtomicBool>,
    report: LifecycleReport,
}

impl Run {
    fn new(mut parts: Parts, hurried: CancellationToken) -> Self {
        // If a registration was refused, nothing starts, so no hook has anything to stop.
        if !parts.failures.is_empty() {
            parts.phases.clear();
        }
        parts.phases.entry(Phase::STREAMS).or_default();
        let managers = Vec::from_iter(parts.managers.iter().map(|it| it.manager.clone()));
        let mut run = Self {
            phases: parts.phases,
            interrupted: None,
            workers: Workers::new(&managers),
            managers,
            flushes: Running::spawn([]),
            flushed: Vec::new(),
            flushing: parts.flushing,
            serverless: Vec::new(),
            hurried,
            awaited: Arc::default(),
            awaits_managers: Arc::new(true.into()),
            report: LifecycleReport::new(parts.failures),
        };
        for Registered { manager, server } in parts.managers {
            let name = format!("server of {}", manager.as_scope().policy().name).into();
            match server {
                Some(server) => {
                    let flushed = server.map_ok(move |report| (manager.as_scope().clone(), report));
                    run.flushes.add(Hook { name, future: flushed.err_into().boxed() });
                }
                None => run.serverless.push(manager),
            }
        }
        run
    }

    /// Returns whether everything started.
    async fn start(&mut self, mut stop: impl Future<Output = ()> + Unpin) -> bool {
        for (&phase, hooks) in &mut self.phases {
            let mut starting = Running::spawn(hooks.start.drain(..));
            while !starting.is_empty() {
                // The stop comes before the hooks, so that no phase starts after it was asked for.
                tokio::select! {
                    biased;
                    end = self.workers.ended() => note_worker(&mut self.report, end, &mut stop),
                    () = &mut stop => {}
                    Some(result) = starting.next() => match result {
                        Ok(()) => continue,
                        Err(failure) => self.report.fail(failure),
                    },
                    Some(result) = self.flushes.next() => note_flush(&mut self.report, &mut self.flushed, result),
                }
                self.interrupted = Some((phase, starting));
                return false;
            }
            self.workers.start(phase, mem::take(&mut hooks.workers));
        }
        true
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
                Some(result) = self.flushes.next() => note_flush(&mut self.report, &mut self.flushed, result),
            }
        }
        self.set_base_stage(Some(Stage::Unready));
    }

    /// Makes a function that says what the stop is waiting for.
    fn describer(&self) -> impl Fn() -> Vec<String> + Send + use<> {
        let (awaited, managers) = (self.awaited.clone(), self.managers.clone());
        let awaits_managers = self.awaits_managers.clone();
        move || {
            let hooks = Vec::from_iter(awaited.lock().iter().map(|name| format!("{name:?}")));
            if !awaits_managers.load(Ordering::Relaxed) {
                return hooks;
            }
            let is_below = |it: &ShutdownManager, other: &ShutdownManager| {
                it.as_scope() != other.as_scope() && it.as_scope().is_within(other.as_scope())
            };
            let highest =
                managers.iter().filter(|it| !managers.iter().any(|other| is_below(it, other)));
            // The lifecycle outlasts a manager's flush, so the manager cannot tell that it is over.
            let has_server = managers.iter().any(|it| !it.as_scope().servers().is_closed());
            let busy =
                highest.filter(|it| has_server || it.stage() != Stage::Stopped || it.active() > 0);
            let mut all = Vec::from_iter(hooks.into_iter().chain(busy.flat_map(|it| it.awaited())));
            all.dedup();
            all
        }
    }

    fn set_base_stage(&self, stage: Option<Stage>) {
        self.managers.iter().for_each(|manager| manager.as_scope().set_base_stage(stage));
    }
}

/// Stopping the phases in the reverse order, each within its time.
impl Run {
    async fn stop(mut self, budget: Budget, pod_delay: Option<Duration>) -> LifecycleReport {
        catch_panic(|| tracing::info!("stopping"));
        let began = Instant::now();
        // A manager that has been shut down directly must not give up on its work before its phase.
        self.set_default_deadline(budget.deadline);
        self.finish_starting(budget).await;

        while let Some((phase, hooks)) = self.phases.pop_last() {
            let (is_last, elapsed) = (!self.has_parts_to_stop(), began.elapsed());
            let limit = budget.for_hooks(phase, hooks.timeout, is_last, elapsed);
            let for_work = budget.for_work(hooks.timeout, is_last, elapsed);
            let mut stopping = self.workers.stop(phase);
            hooks.stop.into_iter().for_each(|hook| stopping.add(hook));
            let (hurried, awaited) = (self.hurried.clone(), self.awaited.clone());
            let streams = async {
                if phase != Phase::STREAMS {
                    return Vec::new();
                }
                self.set_default_deadline(for_work);
                let pod_delay = pod_delay.map(|delay| delay.min(budget.before_streams(elapsed)));
                let limit = hooks.timeout.unwrap_or(Duration::MAX);
                let reports = self.stop_streams(limit, pod_delay).await;
                self.awaits_managers.store(false, Ordering::Relaxed);
                reports
            };
            let limit = sleep(limit.unwrap_or(Duration::MAX));
            let stopping = finish(stopping, limit, &hurried, TOO_SLOW, &awaited);
            let (mut results, reports) = tokio::join!(stopping, streams);
            results.retain(|result| !result.as_ref().is_err_and(workers::is_normal_end));
            self.report.note_all(results);
            for result in reports {
                note_flush(&mut self.report, &mut self.flushed, result);
            }
            if phase <= Phase::STREAMS {
                self.finish_late_tasks(began + elapsed, for_work).await;
            }
        }
        self.take_last_reports();
        self.note_passivation_failures();
        self.report
    }

    /// Waits for the tasks that a phase has spawned, since the next may close what they use. They have
    /// `limit` from the time at which the phase `began`.
    async fn finish_late_tasks(&mut self, began: Instant, limit: Duration) {
        let scopes = Vec::from_iter(self.managers.iter().map(ShutdownManager::as_scope));
        let all_ended = async {
            // One manager's task may spawn another's, so it takes a round in which none had to wait.
            while !scopes.iter().all(|scope| has_resolved(scope.late_tasks_ended())) {
                future::join_all(scopes.iter().map(|scope| scope.late_tasks_ended())).await;
            }
        };
        self.awaits_managers.store(true, Ordering::Relaxed);
        tokio::select! {
            () = all_ended => {}
            () = sleep_until(plan::after(began, limit.max(LAST_CHANCE))) => {}
            () = self.hurried.cancelled().then(|()| sleep_until(began + LAST_CHANCE)) => {}
        }
        self.awaits_managers.store(false, Ordering::Relaxed);
        scopes.into_iter().for_each(Scope::give_up_on_late_tasks);
    }

    /// Work may have ended or begun since a manager was flushed, so only what is unfinished now is abandoned.
    fn take_last_reports(&mut self) {
        self.flushing.clear();
        for (scope, earlier) in self.flushed.drain(..) {
            let ShutdownReport { elapsed, forced, connections_cut, .. } = earlier;
            let report = ShutdownReport { elapsed, forced, connections_cut, ..scope.last_report() };
            self.report.streams.push(report);
        }
    }

    /// The longest that the managers' own times, and the timeout of their phase, let them take.
    fn streams_need(&self) -> Duration {
        let slowest = self.managers.iter().map(time_to_stop).max().unwrap_or_default();
        slowest.min(self.phases[&Phase::STREAMS].timeout.unwrap_or(Duration::MAX))
    }

    /// Whether any phase that has yet to stop has something to wait for.
    fn has_parts_to_stop(&self) -> bool {
        self.phases.iter().any(|(&phase, hooks)| {
            let has_streams = phase == Phase::STREAMS && !self.managers.is_empty();
            has_streams || !hooks.stop.is_empty() || self.workers.has_any_in(phase)
        })
    }

    fn set_default_deadline(&self, from_now: Duration) {
        let deadline = plan::after(Instant::now(), from_now);
        for manager in &self.managers {
            manager.as_scope().set_default_deadline(deadline);
        }
    }

    /// Waits for the start hooks that were interrupted, and removes the stop hooks of whatever has
    /// not started.
    async fn finish_starting(&mut self, budget: Budget) {
        let Some((interrupted, starting)) = self.interrupted.take() else { return };
        for (_, hooks) in self.phases.iter_mut().filter(|(phase, _)| **phase > interrupted) {
            hooks.stop.clear();
        }
        let limit = match self.phases[&interrupted].timeout {
            // After a failure they get no time, since they may be waiting for the part that failed.
            _ if !self.report.failures.is_empty() => Duration::ZERO,
            Some(own) => own,
            None if self.has_parts_to_stop() => budget.for_start(),
            None => Duration::MAX,
        };
        let cause = "its start was interrupted";
        let results = finish(starting, sleep(limit), &self.hurried, cause, &self.awaited).await;
        self.report.note_all(results);
        let has_failed = |name: &str| self.report.failures.iter().any(|it| it.name() == name);
        if let Some(hooks) = self.phases.get_mut(&interrupted) {
            hooks.stop.retain(|hook| !has_failed(&hook.name));
        }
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
                    let cause = format!("hooks that did not succeed: {count}");
                    self.report.fail(HookFailure::new(name, cause));
                }
            }
        }
    }

    /// Managers are forced after `limit`. `pod_delay` is the default readiness delay.
    async fn stop_streams(
        &mut self,
        limit: Duration,
        pod_delay: Option<Duration>,
    ) -> Vec<Result<Flushed, HookFailure>> {
        // Parents go first, so that a scope follows its parent's plan and does not make its own.
        self.managers.sort_by_key(|manager| manager.as_scope().depth());
        for manager in &self.managers {
            // A delay that nobody asked for must not be the reason that a manager is forced.
            let needs = time_to_stop(manager);
            let delay = pod_delay.map(|delay| delay.min(limit.saturating_sub(needs)));
            manager.shutdown_with_pod_delay(delay);
        }
        let mut flushes = mem::replace(&mut self.flushes, Running::spawn([]));
        for manager in self.serverless.drain(..) {
            let name = Arc::clone(&manager.as_scope().policy().name);
            flushes.add(Hook { name, future: flush(manager).map(Ok).boxed() });
        }
        let out_of_time = async {
            sleep(limit).await;
            self.managers.iter().for_each(ShutdownManager::force);
            sleep(LAST_CHANCE).await;
        };
        // The managers can say more of what they are waiting for than the names of these would.
        finish(flushes, out_of_time, &self.hurried, TOO_SLOW, &Mutex::default()).await
    }
}

/// Waits for a manager that has no registered server. One that was only spawned still has last bytes to send.
async fn flush(manager: ShutdownManager) -> Flushed {
    let (scope, servers) = (manager.as_scope(), manager.as_scope().servers());
    manager.flush(servers.closed()).await;
    if !servers.is_closed() {
        // It is cutting its connections now, and what is dropped with them may spawn tasks.
        let _ = timeout(LAST_CHANCE / 2, servers.closed()).await;
    }
    manager.finish_work().await;
    (scope.clone(), scope.last_report())
}

fn note_flush(
    report: &mut LifecycleReport,
    flushed: &mut Vec<Flushed>,
    result: Result<Flushed, HookFailure>,
) {
    match result {
        Ok(one) => flushed.push(one),
        Err(failure) => report.fail(failure),
    }
}

/// Waits for hooks to end. Those that run out of time are dropped, and fail with `cause`. Until then
/// their names are in `awaited`.
async fn finish<T: Send + 'static>(
    mut running: Running<T>,
    out_of_time: impl Future<Output = ()>,
    hurried: &CancellationToken,
    cause: &str,
    awaited: &Mutex<Vec<Arc<str>>>,
) -> Vec<Result<T, HookFailure>> {
    let mut results = Vec::new();
    let all_ended = async {
        loop {
            *awaited.lock() = running.names();
            let Some(result) = running.next().await else { break };
            results.push(result);
        }
    };
    tokio::select! {
        () = all_ended => {}
        () = out_of_time => {}
        () = hurried.cancelled().then(|()| sleep(LAST_CHANCE)) => {}
    }
    awaited.lock().clear();
    results.extend(running.give_up(cause));
    results
}

/// Reports a worker that ended early. It is no failure if the stop had been asked for and the worker
/// only noticed first, as when it reads a stream that has been closed.
fn note_worker(report: &mut LifecycleReport, end: HookFailure, stop: impl Future<Output = ()>) {
    if !(workers::is_normal_end(&end) && has_resolved(stop)) {
        report.fail(end);
    }
}

fn has_resolved(future: impl Future<Output = ()>) -> bool {
    task::unconstrained(future).now_or_never().is_some()
}

async fn any_root_shut_down(managers: &[ShutdownManager]) {
    let roots = managers.iter().map(ShutdownManager::as_scope).filter(|scope| scope.depth() == 0);
    let mut shutdowns: FuturesUnordered<_> =
        roots.map(|scope| scope.until(Status::is_shutting_down)).collect();
    if shutdowns.next().await.is_none() {
        pending().await
    }
}
