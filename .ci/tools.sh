# Where .ci/install puts things. Other scripts source this from the root of the checkout.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/stream-shutdown

oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
oldest=$tools/rust-$oldest_rust

# A standard library works only with the compiler that built it, so for other systems both come
# from conda-forge.
cross_rust=1.90.0
cross=$tools/cross-$cross_rust
