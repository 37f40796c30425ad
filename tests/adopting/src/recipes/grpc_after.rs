use std::time::Duration;

use stream_shutdown::ShutdownManager;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{service::Routes, transport::Server};

use crate::{Error, Services};

pub async fn run(
    [web, grpc]: [TcpListener; 2],
    Services { app, orders, health }: Services,
    token: CancellationToken,
) -> Result<(), Error> {
    let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
    streams.shutdown_on_signal()?;
    let routes = Routes::new(orders).add_service(health);
    tokio::try_join!(
        stream_shutdown::axum::serve(web, app, &streams),
        stream_shutdown::tonic::serve(grpc, Server::builder(), routes, &streams),
    )?;
    token.cancel();
    Ok(())
}
