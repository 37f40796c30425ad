//! Generates connectrpc's code for the gRPC example's service.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = connectrpc_build::Config::new()
        .descriptor_set("../../../examples/grpc/generated/ticker.binpb")
        .files(&["ticker.proto"])
        .include_file("_connectrpc.rs");
    Ok(config.compile()?)
}
