//! The gRPC example's generated code, for the server and for the tonic client.

include!("../../../../examples/grpc/generated/ticker.rs");
