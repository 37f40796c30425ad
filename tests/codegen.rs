//! The examples' generated files are checked in, so that the package needs no build script.
//! After a change to a .proto, `REGENERATE=1 cargo test --test codegen` rewrites them.

use std::path::Path;
use std::{env, fs};

use prost::Message;

fn check(example: &str, package: &str, has_client: bool, files: &[&str]) {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(example);
    let fresh = tempfile::tempdir().unwrap();
    let descriptors = protox::compile([format!("{package}.proto")], [&example]).unwrap();
    fs::write(fresh.path().join(format!("{package}.binpb")), descriptors.encode_to_vec()).unwrap();
    let generator = tonic_prost_build::configure().build_client(has_client);
    generator.out_dir(fresh.path()).compile_fds(descriptors).unwrap();

    for name in files {
        let (fresh, checked_in) = (fresh.path().join(name), example.join("generated").join(name));
        if env::var_os("REGENERATE").is_some() {
            fs::copy(&fresh, &checked_in).unwrap();
        }
        assert!(fs::read(fresh).unwrap() == fs::read(checked_in).unwrap(), "{name} is stale");
    }
}

#[test]
fn the_generated_files_match_their_protos() {
    check("grpc", "ticker", true, &["ticker.rs", "ticker.binpb"]);
    check("cqrs", "ledger", false, &["ledger.rs"]);
}
