//! Is the process alive, and should it get traffic?

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio::sync::watch;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::manager::ShutdownManager;
use crate::schedule::plan::Stage;
use crate::scope::BoxError;
use crate::sync::Mutex;

/// Named checks of health and of readiness. They need no [`Lifecycle`](super::Lifecycle).
///
/// Readiness also fails whenever the manager is not [running](Stage::Running). Health does not
/// depend on the manager, since a process that is draining must not be restarted for it.
///
/// Checks run concurrently, each as a task that is dropped at its timeout. Probes that arrive while
/// a check runs share its result, so checks do not pile up. A check's error is logged, and only its
/// name is passed on.
///
/// ```
/// use std::time::Duration;
/// use stream_shutdown::ShutdownManager;
/// use stream_shutdown::lifecycle::Probes;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let streams = ShutdownManager::close_immediately();
/// let probes = Probes::new(&streams)
///     .readiness_check("database", Duration::from_secs(1), || async { Err("no route".into()) });
/// assert!(probes.health().await.is_ok());
/// assert_eq!(probes.readiness().await.unwrap_err().to_string(), "failing: database");
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Probes {
    pub(crate) manager: ShutdownManager,
    health: Vec<Arc<Check>>,
    readiness: Vec<Arc<Check>>,
}

impl Probes {
    /// Probes with no checks yet.
    pub fn new(manager: &ShutdownManager) -> Self {
        Self { manager: manager.clone(), health: Vec::new(), readiness: Vec::new() }
    }

    /// Adds a check whose failure means that the process should be restarted.
    pub fn health_check<F>(
        mut self,
        name: impl AsRef<str>,
        timeout: Duration,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.health.push(Check::new(name.as_ref(), timeout, Box::new(move || check().boxed())));
        self
    }

    /// Adds a check whose failure means that the process should get no new traffic.
    pub fn readiness_check<F>(
        mut self,
        name: impl AsRef<str>,
        timeout: Duration,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.readiness.push(Check::new(name.as_ref(), timeout, Box::new(move || check().boxed())));
        self
    }

    /// Runs the health checks.
    ///
    /// # Errors
    ///
    /// With the names of those that failed, panicked or timed out.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The checks carry on, for the next probe.
    pub async fn health(&self) -> Result<(), ProbeFailure> {
        // With no check to wait for, a loop of probes would otherwise never yield to the runtime.
        consume_budget().await;
        probe(&self.health).await
    }

    /// Runs the readiness checks.
    ///
    /// # Errors
    ///
    /// As for [`health`](Self::health). When the manager is not running, at once, with the name of
    /// its stage.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The checks carry on, for the next probe.
    pub async fn readiness(&self) -> Result<(), ProbeFailure> {
        consume_budget().await;
        tokio::select! {
            biased;
            status = self.manager.as_scope().until(|status| status.stage != Stage::Running) => {
                Err(ProbeFailure(vec![status.stage.to_string().into()]))
            }
            result = probe(&self.readiness) => result,
        }
    }
}

impl From<&ShutdownManager> for Probes {
    fn from(manager: &ShutdownManager) -> Self {
        Self::new(manager)
    }
}

async fn probe(checks: &[Arc<Check>]) -> Result<(), ProbeFailure> {
    let passed = future::join_all(checks.iter().map(Check::passes)).await;
    let failed = checks.iter().zip(passed).filter(|(_, passed)| !passed);
    let names: Vec<_> = failed.map(|(check, _)| check.name.clone()).collect();
    if names.is_empty() { Ok(()) } else { Err(ProbeFailure(names)) }
}

type Start = Box<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

struct Check {
    name: Arc<str>,
    timeout: Duration,
    start: Start,
    /// Turns true if the latest run passes. Its sender lives as long as that run.
    latest: Mutex<watch::Receiver<bool>>,
}

impl Check {
    fn new(name: &str, timeout: Duration, start: Start) -> Arc<Self> {
        let latest = Mutex::new(watch::channel(false).1);
        Arc::new(Self { name: name.into(), timeout, start, latest })
    }

    async fn passes(self: &Arc<Self>) -> bool {
        let (new_run, mut passed) = {
            let mut latest = self.latest.lock();
            let new_run = latest.has_changed().is_err().then(|| watch::Sender::new(false));
            if let Some(run) = &new_run {
                *latest = run.subscribe();
            }
            (new_run, latest.clone())
        };
        if let Some(run) = new_run {
            tokio::spawn(self.clone().run(run));
        }
        // A check that blocks its thread outlasts its own timeout, but not this one.
        timeout(self.timeout, passed.wait_for(|passed| *passed)).await.is_ok_and(|run| run.is_ok())
    }

    async fn run(self: Arc<Self>, passed: watch::Sender<bool>) {
        match timeout(self.timeout, (self.start)()).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(()) => _ = passed.send_replace(true),
            Err(error) => tracing::warn!(check = &*self.name, %error, "a check failed"),
        }
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// The names of the checks that failed, and nothing of their errors, so it is safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeFailure(Vec<Arc<str>>);

impl ProbeFailure {
    /// The names, in the order in which the checks were added.
    pub fn checks(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|name| &**name)
    }
}

impl fmt::Display for ProbeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "failing: {}", self.0.join(", "))
    }
}

impl Error for ProbeFailure {}
