//! What a whole process does at a real signal. The programs are in `signalled.rs` and `stuck.rs`.
#![cfg(feature = "axum")]

#[allow(dead_code, reason = "these tests send only a few kinds of request")]
#[path = "../support/client.rs"]
mod client;
#[allow(dead_code, reason = "only the client uses it")]
#[path = "../support/events.rs"]
mod events;
#[allow(dead_code, reason = "these tests have a `Program` in place of its `Process`")]
#[path = "../support/process.rs"]
mod process;
mod program;

#[cfg(target_os = "linux")]
mod ctrl_c;
mod escalation;
mod hooks;
mod listening;
// Only SIGTERM has a pod's delay.
#[cfg(unix)]
mod pods;
mod servers;
mod signals;
