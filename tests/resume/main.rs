//! The client's side of a deploy.
#![cfg(all(unix, feature = "axum", feature = "client"))]
#![cfg_attr(
    not(feature = "tonic"),
    allow(dead_code, reason = "some helpers serve only gRPC tests")
)]

#[allow(dead_code, reason = "only its `command` is used here")]
#[path = "../support/process.rs"]
mod process;
#[cfg(feature = "tonic")]
#[path = "../../examples/grpc/service.rs"]
mod ticker;

mod client;
mod program;
mod recipe;

// It listens on 127.0.0.2.
#[cfg(all(target_os = "linux", feature = "tonic"))]
mod deploys;
mod hand_overs;
mod over_http;
#[cfg(feature = "tonic")]
mod over_tonic;
#[cfg(feature = "tonic")]
mod reading;
mod retries;
mod script;
mod spinning;
