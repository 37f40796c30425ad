//! Running a lifecycle: starting its phases, and waiting for a reason to stop.

use std::future::pending;
use std::mem;
use std::pin::pin;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future};
use tokio::sync::watch;
use tokio::task;
use tokio::time::{Instant, timeout};

use super::hooks::{Hook, Running};
use super::stopping::until_hurried;
use super::workers::{self, Workers};
use super::{HookFailure, Hooks, Lifecycle, LifecycleReport, Parts, Phase};
use crate::manager::ShutdownManager;
use crate::registry::contain;
use crate::schedule::plan::Stage;
use crate::scope::{ShutdownReport, Status};
use crate::signal::Listener;

impl Lifecycle {
    /// Starts, waits for a signal, and stops. A second signal [hurries](Self::hurried), and one that
    /// comes a second or more after that ends the process at once. The signals are those of
    /// [`shutdown_on_signal`](ShutdownManager::shutdown_on_signal).
    ///
    /// It also stops when a [worker](Self::worker) or a registered server does, or when a registered
    /// manager that is not a scope is shut down directly.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running hooks, workers and servers, and runs no stop hook.
    pub async fn run(self) -> LifecycleReport {
        let signals = Listener::new().map_err(|error| {
            self.parts.lock().failures.push(HookFailure::new("signals".into(), error))
        });
        let Ok(signals) = signals else { return self.run_until(pending()).await };

        let hurried = self.hurried.clone();
        let hurry = async {
            signals.force_requested().await;
            hurried.send_replace(true);
            pending().await
        };
        let note_deadline = async {
            until_hurried(&hurried).await;
            signals.note_forced();
            pending().await
        };
        let report = tokio::select! {
            report = self.run_until(signals.stop_requested()) => report,
            never = hurry => never,
            never = note_deadline => never,
        };
        if report.hurried {
            signals.note_forced();
        }
        report
    }

    /// Like [`run`](Self::run), but it stops when `stop` resolves, and does not listen for signals.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> LifecycleReport {
        let mut parts = mem::take(&mut *self.parts.lock());
        let ready = mem::take(&mut parts.ready);
        let mut run = Run::new(parts, self.hurried);
        let mut stop = pin!(either(stop, any_root_shut_down(run.managers.clone())));
        if run.start(stop.as_mut()).await {
            run.serve(ready, stop).await;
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

pub(super) struct Run {
    /// In ascending order. Stop hooks with nothing to stop are removed.
    pub(super) phases: Vec<(Phase, Hooks)>,
    pub(super) managers: Vec<ShutdownManager>,
    pub(super) workers: Workers,
    /// The servers, from the outset so that probes are answered, and later each other manager.
    pub(super) flushes: Running<ShutdownReport>,
    pub(super) serverless: Vec<ShutdownManager>,
    pub(super) hurried: watch::Sender<bool>,
    pub(super) report: LifecycleReport,
}

impl Run {
    fn new(mut parts: Parts, hurried: watch::Sender<bool>) -> Self {
        parts.phases.entry(Phase::STREAMS).or_default();
        let mut run = Self {
            phases: parts.phases.into_iter().collect(),
            managers: Vec::new(),
            workers: Workers::default(),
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
        contain(|| tracing::info!("started"));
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
