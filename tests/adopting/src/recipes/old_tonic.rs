use std::time::Duration;

use axum::serve::ListenerExt;
use stream_shutdown::ShutdownManager;
use tokio::net::TcpListener;
use tonic_012::service::Routes;

pub async fn run(listener: TcpListener, routes: Routes) -> std::io::Result<()> {
    let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
    streams.shutdown_on_signal()?;
    let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));
    let app = routes.prepare().into_axum_router();
    stream_shutdown::axum::serve(listener, app, &streams).accept_only_while_running().await?;
    Ok(())
}
