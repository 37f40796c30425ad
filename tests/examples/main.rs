//! The examples, run as processes and stopped by real signals, or on Windows by Ctrl-C.
#![cfg(all(feature = "axum-ws", feature = "tonic", feature = "metrics", feature = "tower"))]

#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/client.rs"]
mod client;
#[path = "../support/events.rs"]
mod events;
#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/grpc_client.rs"]
mod grpc_client;
#[path = "../support/process.rs"]
mod process;
#[path = "../support/stubborn.rs"]
mod stubborn;
#[allow(dead_code, reason = "only its messages are used here")]
#[path = "../../examples/grpc/service.rs"]
mod ticker;
#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/tls.rs"]
mod tls;

mod cqrs;
mod flags;
mod grpc;
mod https;
mod llm;
mod operator;
mod sse;
