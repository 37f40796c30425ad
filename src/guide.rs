//! The manual. If you have a server already, start with [`adopting`].

// The pages are the files in `docs/`, whose links lead to each other's files. The first definition of
// a link wins, so the ones here take the place of those.
macro_rules! pages {
    ($($name:ident: $file:literal,)*) => {$(
        #[doc = "
[Adopting]: crate::guide::adopting
[The timeline]: crate::guide::timeline
[HTTP]: crate::guide::http
[gRPC]: crate::guide::grpc
[Query buses]: crate::guide::query_buses
[Resuming]: crate::guide::resuming
[Lifecycle]: crate::guide::lifecycle
[Deploying]: crate::guide::deploying
[Proxies]: crate::guide::proxies
[Real clients]: crate::guide::clients
[Performance]: crate::guide::performance
"]
        #[doc = include_str!(concat!("../docs/", $file))]
        pub mod $name {}
    )*};
}

pages! {
    adopting: "adopting.md",
    timeline: "timeline.md",
    http: "http.md",
    grpc: "grpc.md",
    query_buses: "query-buses.md",
    resuming: "resuming.md",
    lifecycle: "lifecycle.md",
    deploying: "deploying.md",
    proxies: "proxies.md",
    clients: "clients.md",
    performance: "performance.md",
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
