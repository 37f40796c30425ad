//! Real servers and clients on loopback: the examples as processes, and `serve` in this one.
#![cfg(all(unix, feature = "axum-ws", feature = "tonic", feature = "metrics", feature = "tower"))]

mod client;
#[path = "../support/events.rs"]
mod events;
mod grpc_client;
mod hostages;
mod process;
mod server;
#[path = "../../examples/grpc/service.rs"]
mod ticker;
mod tls;

mod auto_traits;
mod axum_serve;
mod example_cqrs;
mod example_flags;
mod example_grpc;
mod example_operator;
mod example_sse;
mod example_tls;
mod listeners;
mod own_serve_call;
mod shop;
mod tonic_serve;
mod websocket;
