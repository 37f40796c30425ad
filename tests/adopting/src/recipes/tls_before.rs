use std::{net::SocketAddr, time::Duration};

use axum_server::{Handle, tls_rustls::RustlsConfig};
use tokio::net::TcpListener;

pub async fn run(tcp: TcpListener, app: axum::Router, tls: RustlsConfig) -> std::io::Result<()> {
    let handle = Handle::new();
    let server = axum_server::from_tcp_rustls(tcp.into_std()?, tls)?.handle(handle.clone());
    tokio::spawn(async move {
        crate::sigterm().await;
        handle.graceful_shutdown(Some(Duration::from_secs(3)));
    });
    server.serve(app.into_make_service_with_connect_info::<SocketAddr>()).await
}
