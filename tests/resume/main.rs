//! The client's side of a deploy.
#![cfg(all(feature = "axum", feature = "client"))]
#![cfg_attr(
    not(feature = "tonic"),
    allow(dead_code, reason = "some helpers serve only gRPC tests")
)]

#[cfg(unix)]
#[allow(dead_code, reason = "these tests have a `Program` in place of its `Process`")]
#[path = "../support/process.rs"]
mod process;
#[cfg(feature = "tonic")]
#[path = "../../examples/grpc/service.rs"]
mod ticker;

#[cfg(feature = "tonic")]
#[allow(dead_code, reason = "only its `silence` is used here")]
#[path = "../support/relay.rs"]
mod relay;

mod client;
mod endpoints;
#[cfg(unix)]
mod program;
mod recipe;
#[cfg(feature = "tonic")]
mod tonic_recipe;

// It listens on 127.0.0.2.
#[cfg(all(target_os = "linux", feature = "tonic"))]
mod deploys;
#[cfg(all(unix, feature = "tonic"))]
mod frozen;
mod hand_overs;
mod over_http;
#[cfg(feature = "tonic")]
mod over_tonic;
#[cfg(feature = "tonic")]
mod reading;
mod retries;
mod script;
mod spinning;
mod transport_errors;
#[cfg(feature = "tonic")]
mod unanswered;
