//! The client's side of a deploy, and signals as a process gets them.
#![cfg(all(unix, feature = "axum", feature = "client", feature = "tonic"))]

#[allow(dead_code, reason = "only its `command` is used here")]
#[path = "../wire/process.rs"]
mod process;
#[path = "../../examples/grpc/service.rs"]
mod ticker;

mod client;
mod program;

// It listens on 127.0.0.2.
#[cfg(target_os = "linux")]
mod deploys;
mod hand_overs;
mod over_tonic;
mod reading;
mod retries;
mod script;
mod signals;
