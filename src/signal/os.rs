//! Receiving a signal, on each system.

use std::io;

pub(super) use signal_hook::consts::{SIGINT, SIGTERM};

/// Spawns a task that calls `$then` at each signal. Tokio's signal types have the same method, but
/// no trait for it.
macro_rules! at_each {
    ($signal:expr, $then:expr) => {{
        let mut signal = $signal;
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                $then;
            }
        });
    }};
}

/// Installs a handler, and has the current runtime call `deliver` whenever the signal arrives.
#[cfg(unix)]
pub(super) fn receive(number: i32, deliver: fn(i32)) -> io::Result<()> {
    at_each!(tokio::signal::unix::signal(number.into())?, deliver(number));
    Ok(())
}

/// Windows has events in place of signals. A container is stopped with the shutdown event.
#[cfg(windows)]
pub(super) fn receive(number: i32, deliver: fn(i32)) -> io::Result<()> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
    match number {
        SIGINT => {
            at_each!(ctrl_c()?, deliver(number));
            at_each!(ctrl_break()?, deliver(number));
        }
        SIGTERM => {
            at_each!(ctrl_close()?, deliver(number));
            at_each!(ctrl_shutdown()?, deliver(number));
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    }
    Ok(())
}
