use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Server, server::TcpIncoming};

use crate::{Error, Services};

pub async fn run(
    [web, grpc]: [TcpListener; 2],
    Services { app, orders, health }: Services,
    token: CancellationToken,
) -> Result<(), Error> {
    let web = axum::serve(web, app).with_graceful_shutdown(token.clone().cancelled_owned());
    let grpc = Server::builder()
        .add_service(orders)
        .add_service(health)
        .serve_with_incoming_shutdown(TcpIncoming::from(grpc), token.cancelled());
    let stop = async {
        crate::sigterm().await;
        token.cancel();
    };
    let (web, grpc, ()) = tokio::join!(web, grpc, stop);
    web?;
    Ok(grpc?)
}
