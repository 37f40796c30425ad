//! What the programs here share: the gRPC example's generated code, and the listening socket.

pub mod socket;

include!("../../../../examples/grpc/generated/ticker.rs");
