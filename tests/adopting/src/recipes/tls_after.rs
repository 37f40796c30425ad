use std::{sync::Arc, time::Duration};

use stream_shutdown::ShutdownManager;
use tls_listener::TlsListener;
use tokio::net::TcpListener;
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

pub async fn run(
    tcp: TcpListener,
    app: axum::Router,
    tls: Arc<ServerConfig>,
) -> std::io::Result<()> {
    let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
    streams.shutdown_on_signal()?;
    let listener = TlsListener::new(TlsAcceptor::from(tls), tcp);
    stream_shutdown::axum::serve(listener, app, &streams).await?;
    Ok(())
}
