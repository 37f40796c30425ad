//! What `serve` does with its connections: in memory under the paused clock, and on loopback where
//! the system's own sockets matter.
#![cfg(all(unix, feature = "axum-ws", feature = "tonic", feature = "tower"))]

// Shared with other test targets, which use the rest of them.
#[allow(dead_code)]
#[path = "../wire/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "../support/events.rs"]
mod events;
#[allow(dead_code)]
#[path = "../wire/grpc_client.rs"]
mod grpc_client;
#[path = "../core/logs.rs"]
mod logs;
#[allow(dead_code)]
#[path = "../wire/server.rs"]
mod server;
#[path = "../../examples/grpc/service.rs"]
mod ticker;

mod memory;
mod successor;

mod buses;
mod calls;
mod combined;
mod endless;
mod finished;
mod forwarding;
mod goaway;
mod keep_alive;
mod last_bytes;
mod listening;
mod out_of_time;
mod own_stop;
mod pools;
mod rebalancing;
mod replies;
mod services;
mod settings;
mod sockets;
mod waiting;
mod websocket;
mod websocket_wrapper;
