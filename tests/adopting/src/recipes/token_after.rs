use std::time::Duration;

use stream_shutdown::ShutdownManager;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub async fn run(
    listener: TcpListener,
    app: axum::Router,
    token: CancellationToken,
    tasks: TaskTracker,
) -> std::io::Result<()> {
    let streams = ShutdownManager::with_grace_period(Duration::from_secs(3));
    streams.shutdown_on_signal()?;
    stream_shutdown::axum::serve(listener, app, &streams).await?;
    token.cancel(); // Only now, when no stream needs its producer any more.
    tasks.close();
    tasks.wait().await;
    Ok(())
}
