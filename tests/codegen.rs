//! The gRPC example's generated files are checked in, so that the package needs no build script.
//! After a change to the .proto, `REGENERATE=1 cargo test --test codegen` rewrites them.

use std::path::Path;
use std::{env, fs};

use prost::Message;

#[test]
fn the_generated_files_match_the_proto() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/grpc");
    let fresh = tempfile::tempdir().unwrap();
    let descriptors = protox::compile(["ticker.proto"], [&example]).unwrap();
    fs::write(fresh.path().join("ticker.binpb"), descriptors.encode_to_vec()).unwrap();
    tonic_prost_build::configure().out_dir(fresh.path()).compile_fds(descriptors).unwrap();

    for name in ["ticker.rs", "ticker.binpb"] {
        let (fresh, checked_in) = (fresh.path().join(name), example.join("generated").join(name));
        if env::var_os("REGENERATE").is_some() {
            fs::copy(&fresh, &checked_in).unwrap();
        }
        assert!(fs::read(fresh).unwrap() == fs::read(checked_in).unwrap(), "{name} is stale");
    }
}
