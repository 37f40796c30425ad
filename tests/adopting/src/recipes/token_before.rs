use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub async fn run(
    listener: TcpListener,
    app: axum::Router,
    token: CancellationToken,
    tasks: TaskTracker,
) -> std::io::Result<()> {
    let stop = async move {
        crate::sigterm().await;
        token.cancel();
    };
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    tasks.close();
    tasks.wait().await;
    Ok(())
}
