//! The CQRS example.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use crate::client::*;
use crate::grpc_client::{Ticker, assert_unavailable};
use crate::process::Process;

#[derive(Clone, prost::Message)]
struct Entry {
    #[prost(uint64, tag = "1")]
    sequence: u64,
}

async fn call(server: &Ticker, method: &str) -> tonic::Streaming<Entry> {
    let (mut grpc, path) =
        (tonic::client::Grpc::new(server.0.clone()), format!("/ledger.Ledger/{method}"));
    grpc.ready().await.unwrap();
    let call =
        grpc.server_streaming(Request::new(()), path.parse().unwrap(), ProstCodec::default());
    soon(call).await.unwrap().into_inner()
}

#[tokio::test]
async fn subscriptions_are_told_to_come_back_and_statements_finish_in_both_protocols() {
    let mut server = Process::start("cqrs", "--listen-grpc 127.0.0.1:0 --grace 600").await;
    let grpc = Ticker::connect(server.next_address().await).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let resuming = [&EVENT_SOURCE[..], &[("last-event-id", "1")]].concat();
    let balance = send(server.address, "GET", "/balance", &resuming, "").await;
    let statement = get(server.address, "/statement").await;
    let (subscription, grpc_statement) =
        (call(&grpc, "Subscribe").await, call(&grpc, "Statement").await);
    server.signal("TERM").await;

    let ending = assert_complete_until_shutdown(balance.events().await);
    assert_eq!(ending.json()["scope"], "subscriptions");
    let last: Result<_, Status> = soon(subscription.collect::<Vec<_>>()).await.pop().unwrap();
    assert_unavailable(&last.unwrap_err(), "closed");
    let lines = statement.events().await;
    assert!(
        lines.len() > 2 && lines.iter().zip(0..).all(|(it, n)| it.data == (10 * n).to_string())
    );
    let entries: Vec<_> = soon(grpc_statement.try_collect()).await.unwrap();
    assert!(
        entries.len() >= lines.len() && entries.iter().zip(0..).all(|(it, n)| it.sequence == n)
    );

    let exit = server.exit().await;
    assert_eq!(exit.code, Some(0));
    assert!(exit.report.contains(" 4 closed, 0 refused, 0 still held"), "{}", exit.report);
}
