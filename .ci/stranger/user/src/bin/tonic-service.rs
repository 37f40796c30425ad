//! A gRPC server whose only stream is the health service's `Watch`.

use stream_shutdown::{BoxError, ShutdownManager};
use tonic::Code;
use tonic::service::Routes;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let streams = ShutdownManager::close_immediately();
    let (reporter, health) = tonic_health::server::health_reporter();
    stream_shutdown::tonic::report_health(&streams, reporter, &["shop.Orders"]).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = Endpoint::new(format!("http://{}", listener.local_addr()?))?;
    let routes = Routes::new(health);
    let server =
        tokio::spawn(stream_shutdown::tonic::serve(listener, Server::builder(), routes, &streams));

    let mut client = HealthClient::new(endpoint.connect().await?);
    let orders = HealthCheckRequest { service: "shop.Orders".into() };
    let mut watch = client.watch(orders).await?.into_inner();
    assert_eq!(watch.message().await?.ok_or("ended")?.status(), ServingStatus::Serving);

    // A Watch stays open through a drain, and ends at the shutdown.
    streams.drain().await;
    assert_eq!(watch.message().await?.ok_or("ended")?.status(), ServingStatus::NotServing);
    streams.shutdown();
    let ending = loop {
        match watch.message().await {
            Ok(update) => {
                assert_eq!(update.ok_or("ended with OK")?.status(), ServingStatus::NotServing)
            }
            Err(status) => break status,
        }
    };
    assert_eq!(ending.code(), Code::Unavailable);
    assert!(ending.metadata().contains_key("grpc-retry-pushback-ms"), "{ending:?}");

    let report = server.await??;
    println!("{report}");
    assert_eq!(report.counts().held(), 0);
    assert_eq!(report.connections_cut(), 0);
    Ok(())
}
