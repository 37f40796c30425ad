//! One query bus over cqrs-es, served as server-sent events and by tonic.
//!
//! ```text
//! cargo run --features axum,tonic,tower --example cqrs
//! curl -N http://127.0.0.1:3000/balance
//! curl -N http://127.0.0.1:3000/statement
//! grpcurl -plaintext -proto examples/cqrs/ledger.proto 127.0.0.1:50051 ledger.Ledger/Subscribe
//! ```
//!
//! Press Ctrl-C while both are open. The subscription is told to come back at once, and the
//! statement has the grace period to finish. The in-memory store prints a line for each access.

mod account;
mod bus;
#[path = "../common/mod.rs"]
mod common;
mod grpc;
mod read_side;
mod web;

use std::time::Duration;

use clap::Parser;
use cqrs_es::CqrsFramework;
use stream_shutdown::BoxError;
use tonic::transport::Server;

use self::account::{ACCOUNT, Deposit};
use self::bus::Bus;
use self::read_side::ReadSide;

/// Serves an account that gets a deposit every 200 ms: /balance and /statement, and ledger.Ledger.
///
/// SIGTERM or Ctrl-C stops the server, and a Ctrl-C after that forces it.
#[derive(Parser)]
struct Flags {
    /// Where to listen for HTTP; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// Where to listen for gRPC
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen_grpc: String,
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
    streams.shutdown_on_signal()?;
    let read_side = ReadSide::default();
    let bus = Bus::new(read_side.clone(), &streams);

    let web = common::listen(&flags.listen).await?;
    let grpc = common::listen(&flags.listen_grpc).await?;
    println!("listening on http://{}", web.local_addr()?);
    println!("gRPC on http://{}", grpc.local_addr()?);
    let web = stream_shutdown::axum::serve(web, web::routes(bus.clone()), &streams);
    let grpc = stream_shutdown::tonic::serve(grpc, Server::builder(), grpc::routes(bus), &streams);

    tokio::select! {
        reports = async { tokio::try_join!(web, grpc) } => println!("{}", reports?.0),
        failed = keep_depositing(read_side) => failed?,
    }
    Ok(())
}

/// Stands in for the write side's traffic.
async fn keep_depositing(read_side: ReadSide) -> Result<(), BoxError> {
    let commands = CqrsFramework::new(read_side.store.clone(), vec![Box::new(read_side)], ());
    loop {
        commands.execute(ACCOUNT, Deposit(10)).await?;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
