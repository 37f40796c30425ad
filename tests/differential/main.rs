//! While it runs, `serve` is the framework's own.
//!
//! Each test plays a client's script against the plain server and against ours, and compares what
//! the client read, how and when the connection ended, and what the handlers saw. The connections
//! are pipes and the clock is paused, so two runs can be equal to the millisecond.
#![cfg(all(feature = "axum", feature = "tonic"))]

#[allow(dead_code, reason = "the example uses the rest of it")]
#[path = "../../examples/grpc/service.rs"]
mod ticker;

mod app;
mod frames;
mod pipe;
mod script;

mod grpc;
mod http1;
mod http2;
mod random;
