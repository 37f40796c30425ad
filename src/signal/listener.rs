//! One thread receives the process's signals, and passes them to whoever listens.
//!
//! It has a runtime of its own, so it times signals as they arrive and can end the process while
//! every worker thread is blocked, or while `main` waits for a blocking task.

use std::future::pending;
use std::io::IsTerminal;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::escalation::Escalation;
use super::hint;
use super::os::{self, SIGINT, SIGTERM};
use crate::registry::catch_panic;
use crate::sync::Mutex;

/// Kubernetes sends SIGTERM while its proxies are still routing to the pod. This is their time to
/// stop doing so.
const POD_DELAY: Duration = Duration::from_secs(5);

/// The runtime of the thread that receives signals. It starts with the first listener.
static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(spawn_thread);

/// The signals that have a handler.
static INSTALLED: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// Each listener's state, and the signals that it asked for. The sender is closed once the listener
/// has been dropped, and is removed when the next one is added.
static LISTENERS: Mutex<Vec<(watch::Sender<Escalation>, Vec<i32>)>> = Mutex::new(Vec::new());

/// The signals that have arrived since it was made. Dropping it says that its stop is complete.
pub(crate) struct Listener {
    state: watch::Sender<Escalation>,
    /// Shows that this listener has not been dropped.
    _alive: watch::Receiver<Escalation>,
    /// The task that explains a slow stop, which ends with the listener.
    hint: Mutex<Option<AbortHandle>>,
    is_detached: bool,
}

impl Listener {
    /// A listener that no signal reaches.
    pub(crate) fn detached() -> Self {
        let (state, _alive) = watch::channel(Escalation::default());
        Self { state, _alive, hint: Mutex::default(), is_detached: true }
    }

    /// Listens for SIGTERM, SIGINT and the `others`.
    pub(crate) fn new(others: impl IntoIterator<Item: Into<i32>>) -> io::Result<Self> {
        // A handler cannot be removed, so those that may be refused go before the usual two.
        let wanted = Vec::from_iter(others.into_iter().map(Into::into).chain([SIGTERM, SIGINT]));
        wanted.iter().copied().try_for_each(install)?;
        let (mut listener, mut listeners) = (Self::detached(), LISTENERS.lock());
        listener.is_detached = false;
        listeners.retain(|(state, _)| !state.is_closed());
        listeners.push((listener.state.clone(), wanted));
        Ok(listener)
    }

    pub(crate) async fn stop_requested(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.first_signal.is_some()).await;
    }

    pub(crate) async fn force_requested(&self) {
        let _ = self.state.subscribe().wait_for(Escalation::is_forced).await;
    }

    /// If standard error is a terminal, says there what a slow stop is waiting for. It runs on the thread
    /// that receives signals, so it does so even if the program's runtime is blocked.
    pub(crate) fn explain_ctrl_c(&self, awaited: impl Fn() -> Vec<String> + Send + 'static) {
        if !self.is_detached
            && io::stderr().is_terminal()
            && let Ok(runtime) = &*RUNTIME
        {
            let task = runtime.spawn(hint::explain(self.state.subscribe(), awaited));
            *self.hint.lock() = Some(task.abort_handle());
        }
    }

    /// Records a force that no signal asked for, so that the next signal can end the process.
    pub(crate) fn note_forced(&self) {
        self.state.send_modify(|state| state.note_forced(Instant::now()));
    }

    /// The default readiness delay, if the first signal was SIGTERM and this is a Kubernetes pod.
    pub(crate) fn pod_delay(&self) -> Option<Duration> {
        let is_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
        (is_pod && self.state.borrow().first_signal == Some(SIGTERM)).then_some(POD_DELAY)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(hint) = self.hint.lock().take() {
            hint.abort();
        }
    }
}

/// Has the thread receive this signal, if it does not already.
fn install(number: i32) -> io::Result<()> {
    let _entered = RUNTIME.as_ref().map_err(io::Error::other)?.enter();
    let mut installed = INSTALLED.lock();
    if !installed.contains(&number) {
        let explain = |error| format!("cannot listen for signal {number}: {error}");
        os::receive(number, deliver).map_err(explain).map_err(io::Error::other)?;
        installed.push(number);
    }
    Ok(())
}

fn spawn_thread() -> io::Result<Handle> {
    let (started, outcome) = mpsc::channel();
    // The runtime is built on the thread, because the caller's task could not drop one.
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Err(error) => _ = started.send(Err(error)),
        Ok(runtime) => {
            let _ = started.send(Ok(runtime.handle().clone()));
            runtime.block_on(pending())
        }
    };
    thread::Builder::new().name("shutdown-signals".into()).spawn(run)?;
    outcome.recv().map_err(io::Error::other)?
}

/// Passes a signal to the listeners that asked for it, or ends the process.
fn deliver(number: i32) {
    let (now, listeners) = (Instant::now(), LISTENERS.lock().clone());
    // Every listener must agree. One that has been dropped agrees unless this repeats the signal
    // that stopped it. A live one agrees only if it asked for this signal, and a force has failed.
    let mut should_exit = true;
    for (state, wanted) in listeners {
        if state.is_closed() {
            should_exit &= !state.borrow().is_repeat(now);
        } else if wanted.contains(&number) {
            catch_panic(|| state.send_modify(|state| state.note_signal(number, now)));
            should_exit &= state.borrow().is_stuck(now);
        } else {
            should_exit = false;
        }
    }
    if should_exit {
        // This runs no exit handler and takes no lock, since any of them may be stuck. The code is
        // the one that a shell reports for a process that the signal has killed.
        signal_hook::low_level::exit(128 + number);
    }
}
