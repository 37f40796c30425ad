//! What a whole process does at a real signal. The programs are in `signalled.rs` and `stuck.rs`.
#![cfg(all(unix, feature = "axum"))]

#[allow(dead_code, reason = "these tests send only a few kinds of request")]
#[path = "../support/client.rs"]
mod client;
#[allow(dead_code, reason = "only the client uses it")]
#[path = "../support/events.rs"]
mod events;
#[allow(dead_code, reason = "only its `command` is used here")]
#[path = "../support/process.rs"]
mod process;
mod program;

#[cfg(target_os = "linux")]
mod ctrl_c;
mod escalation;
mod hooks;
mod listening;
mod pods;
mod servers;
mod signals;
