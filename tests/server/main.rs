//! What `serve` does with its connections: in memory under the paused clock, and on loopback where
//! the system's own sockets matter.
#![cfg(all(feature = "axum-ws", feature = "tonic", feature = "tower"))]

#[path = "../support/client.rs"]
mod client;
#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/events.rs"]
mod events;
#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/grpc_client.rs"]
mod grpc_client;
#[path = "../support/logs.rs"]
mod logs;
#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/relay.rs"]
mod relay;
#[allow(dead_code, reason = "other targets use the rest")]
#[path = "../support/stubborn.rs"]
mod stubborn;
#[path = "../../examples/grpc/service.rs"]
mod ticker;
#[path = "../support/tls.rs"]
mod tls;

// Three ways to start a server.
mod loopback;
mod memory;
mod successor;

mod auto_traits;
mod awaiting_the_stop;
mod beside_grpc;
mod endless_requests;
mod finished_answers;
mod forwarding;
mod goaway;
mod grpc;
mod grpc_replies;
mod keep_alive;
mod latency;
mod listening;
mod named_requests;
mod ordinary_work;
mod out_of_time;
mod own_serve_call;
mod pools;
mod probes;
mod query_bus;
mod random_stops;
mod rebalancing;
mod recipes;
mod services;
mod settings;
mod slow_readers;
mod sockets;
mod sse;
mod stopping_together;
mod tls_and_unix;
mod websocket;
mod websocket_wrapper;
