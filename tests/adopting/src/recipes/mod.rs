//! Each file holds one block of docs/adopting.md, and a test checks that they agree.

pub mod grpc_after;
pub mod grpc_before;
pub mod old_tonic;
pub mod tls_after;
pub mod tls_before;
pub mod token_after;
pub mod token_before;
