//! One thread receives the process's signals, and passes them to whoever listens.
//!
//! It has a runtime of its own, so it times signals as they arrive and can end the process while
//! every worker thread is blocked, or while `main` waits for a blocking task.

use std::sync::mpsc;
use std::time::Instant;
use std::{io, thread};

use tokio::runtime::Builder;
use tokio::sync::watch;

use super::escalation::Escalation;
use super::os::Signals;
use crate::registry::catch_panic;
use crate::sync::Mutex;

/// Empty until the thread runs, and never again.
static LISTENERS: Mutex<Vec<watch::Sender<Escalation>>> = Mutex::new(Vec::new());

/// The signals since it was made.
pub(crate) struct Listener {
    state: watch::Sender<Escalation>,
    /// Shows that this listener has not been dropped.
    _alive: watch::Receiver<Escalation>,
}

impl Listener {
    pub(crate) fn new() -> io::Result<Self> {
        let signals = Signals::install()?;
        let (state, _alive) = watch::channel(Escalation::default());
        let mut listeners = LISTENERS.lock();
        if listeners.is_empty() {
            spawn_thread(signals)?;
        }
        listeners.retain(|listener| !listener.is_closed());
        listeners.push(state.clone());
        Ok(Self { state, _alive })
    }

    pub(crate) async fn stop_requested(&self) {
        let _ = self.state.subscribe().wait_for(Escalation::is_stopping).await;
    }

    pub(crate) async fn force_requested(&self) {
        let _ = self.state.subscribe().wait_for(Escalation::is_forced).await;
    }

    /// For a force that no signal asked for.
    pub(crate) fn note_forced(&self) {
        self.state.send_modify(|state| state.note_forced(Instant::now()));
    }
}

fn spawn_thread(mut signals: Signals) -> io::Result<()> {
    let (started, outcome) = mpsc::channel();
    // The runtime is built on the thread, because the caller's task could not drop one.
    let receive = move || match Builder::new_current_thread().enable_all().build() {
        Err(error) => _ = started.send(Err(error)),
        Ok(runtime) => {
            let _ = started.send(Ok(()));
            loop {
                let exit_code = runtime.block_on(signals.next());
                if deliver(Instant::now()) {
                    // It runs no exit handler and takes no lock, since any of them may be stuck.
                    signal_hook::low_level::exit(exit_code);
                }
            }
        }
    };
    thread::Builder::new().name("shutdown-signals".into()).spawn(receive)?;
    outcome.recv().map_err(io::Error::other)?
}

/// Returns whether the process should end.
fn deliver(now: Instant) -> bool {
    let mut listeners = LISTENERS.lock().clone();
    // Those that are gone count only while no other is left: the process is then past its shutdown,
    // and may be stuck on its way out.
    if listeners.iter().any(|listener| !listener.is_closed()) {
        listeners.retain(|listener| !listener.is_closed());
    }
    for listener in &listeners {
        catch_panic(|| listener.send_modify(|state| state.note_signal(now)));
    }
    !listeners.is_empty() && listeners.iter().all(|listener| listener.borrow().is_stuck(now))
}
