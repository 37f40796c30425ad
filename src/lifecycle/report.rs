//! How a lifecycle ended.

use std::error::Error;
use std::fmt;
use std::process::{ExitCode, Termination};
use std::sync::Arc;
use std::time::Duration;

use crate::registry::catch_panic;
use crate::scope::{BoxError, ShutdownReport};

/// The result of [`Lifecycle::run`](super::Lifecycle::run).
///
/// `main` can return it: that gives the [exit code](Self::exit_code), and prints the report to
/// standard error if the code is not zero.
#[derive(Debug)]
#[must_use = "hooks may have failed: return this from `main`, or look at `exit_code`"]
pub struct LifecycleReport {
    pub(super) failures: Vec<HookFailure>,
    pub(super) streams: Vec<ShutdownReport>,
    pub(super) hurried: bool,
    pub(super) elapsed: Duration,
}

impl LifecycleReport {
    pub(super) fn new(failures: Vec<HookFailure>) -> Self {
        let mut report = Self {
            failures: Vec::new(),
            streams: Vec::new(),
            hurried: false,
            elapsed: Duration::ZERO,
        };
        failures.into_iter().for_each(|failure| report.fail(failure));
        report
    }

    pub(super) fn fail(&mut self, failure: HookFailure) {
        catch_panic(|| tracing::error!(%failure));
        self.failures.push(failure);
    }

    pub(super) fn note_all(&mut self, results: Vec<Result<(), HookFailure>>) {
        results.into_iter().filter_map(Result::err).for_each(|failure| self.fail(failure));
    }

    fn is_success(&self) -> bool {
        self.failures.is_empty()
            && !self.hurried
            && self.streams.iter().all(ShutdownReport::is_clean)
    }

    pub(super) fn log(&self) {
        catch_panic(|| match self.is_success() {
            true => tracing::info!(report = %self, "the lifecycle has stopped"),
            false => tracing::warn!(report = %self, "the lifecycle has stopped, but not cleanly"),
        });
    }

    /// The hooks and workers that did not succeed. One that caused the stop comes first.
    pub fn failures(&self) -> &[HookFailure] {
        &self.failures
    }

    /// A report for each registered manager or server, taken at the lifecycle's end. It says what was
    /// still held. Its [time](ShutdownReport::elapsed) is that of the manager's own stop.
    pub fn streams(&self) -> &[ShutdownReport] {
        &self.streams
    }

    /// Whether the deadline passed or a second Ctrl-C arrived.
    pub fn hurried(&self) -> bool {
        self.hurried
    }

    /// How long stopping took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Success, unless a hook or a worker failed, the stop was hurried, or a manager
    /// [abandoned work](ShutdownReport::is_clean). A
    /// [passivation hook](crate::Activation::passivate) that did not succeed during the stop counts.
    #[must_use]
    pub fn exit_code(&self) -> ExitCode {
        if self.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

impl Termination for LifecycleReport {
    fn report(self) -> ExitCode {
        if self.exit_code() != ExitCode::SUCCESS {
            eprintln!("{self}");
        }
        self.exit_code()
    }
}

impl fmt::Display for LifecycleReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.hurried { " in a hurry" } else { "" };
        write!(f, "lifecycle ended{how} after {:.3}s", self.elapsed.as_secs_f64())?;
        self.failures.iter().try_for_each(|failure| write!(f, "; {failure}"))?;
        self.streams.iter().try_for_each(|report| write!(f, "; streams {report}"))
    }
}

/// A hook, a worker, a server or a registration that failed, panicked, hung or was interrupted.
#[derive(Debug)]
pub struct HookFailure {
    name: Arc<str>,
    cause: BoxError,
}

impl HookFailure {
    pub(super) fn new(name: Arc<str>, cause: impl Into<BoxError>) -> Self {
        Self { name, cause: cause.into() }
    }

    /// The name that the hook or the worker was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The hook's own error, or what else went wrong.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl fmt::Display for HookFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} failed: {}", self.name, self.cause)
    }
}

impl Error for HookFailure {
    // The message already holds the cause's, so the chain carries on from there.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
