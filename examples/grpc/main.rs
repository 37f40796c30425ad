//! A tonic server with health and reflection, which stops on time.
//!
//! ```text
//! cargo run --features tonic --example grpc
//! grpcurl -plaintext 127.0.0.1:50051 ticker.Ticker/Ticks
//! ```
//!
//! `subscriber.rs` is a client that carries on when this server restarts.

#[path = "../common/mod.rs"]
mod common;
mod service;

use clap::Parser;
use stream_shutdown::BoxError;
use tonic::service::Routes;
use tonic::transport::Server;

use self::service::proto::ticker_server::{SERVICE_NAME, TickerServer};

/// Serves ticker.Ticker (Echo, Ticks and Chat), with health and reflection.
///
/// SIGTERM or Ctrl-C stops the server, and a Ctrl-C after that forces it.
#[derive(Parser)]
struct Flags {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: String,
    /// Where subscribers should go when this server stops
    #[arg(long, value_name = "URL")]
    hand_over: Option<String>,
    #[command(flatten)]
    policy: common::Policy,
}

#[tokio::main]
async fn main() {
    common::log_to_stderr();
    run(Flags::parse()).await.unwrap_or_else(common::fail);
}

async fn run(flags: Flags) -> Result<(), BoxError> {
    let streams = flags.policy.manager();
    streams.hand_over(flags.hand_over.unwrap_or_default())?;
    streams.shutdown_on_signal()?;

    let (reporter, health) = tonic_health::server::health_reporter();
    stream_shutdown::tonic::report_health(&streams, reporter, &[SERVICE_NAME]).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(include_bytes!("generated/ticker.binpb"))
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(TickerServer::new(service::Clock))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);

    let listener = common::listen(&flags.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let report =
        stream_shutdown::tonic::serve(listener, Server::builder(), routes, &streams).await?;
    println!("{report}");
    Ok(())
}
