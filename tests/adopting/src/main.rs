//! Runs the recipe or the framework that its argument names. It prints its two addresses first.

mod app;
mod frameworks;
mod old_ticker;
mod recipes;
#[path = "../../../examples/grpc/service.rs"]
mod ticker;

use std::env;

use axum_server::tls_rustls::RustlsConfig;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use self::old_ticker::OldTicker;
use self::recipes::*;
use self::ticker::proto::ticker_server::TickerServer;

type Error = Box<dyn std::error::Error + Send + Sync>;

struct Services {
    app: axum::Router,
    orders: TickerServer<app::Orders>,
    health: HealthServer<HealthService>,
}

async fn sigterm() {
    signal(SignalKind::terminate()).unwrap().recv().await;
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let bind = async || TcpListener::bind("127.0.0.1:0").await;
    let (web, grpc) = (bind().await?, bind().await?);
    println!("http://{}\nhttp://{}", web.local_addr()?, grpc.local_addr()?);

    let (token, tasks) = (CancellationToken::new(), TaskTracker::new());
    let cancelled = token.clone().cancelled_owned();
    tasks.spawn(async {
        cancelled.await;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        println!("the task has finished");
    });
    let app = app::app(&token);
    let services = Services {
        app: app.clone(),
        orders: TickerServer::new(app::Orders(token.clone())),
        health: HealthServer::new(HealthService::from_health_reporter(HealthReporter::new())),
    };
    let tls = async || {
        let [cert, key] = ["CERT", "KEY"].map(|name| env::var(name).unwrap().into_bytes());
        RustlsConfig::from_pem(cert, key).await
    };

    match &*env::args().nth(1).unwrap_or_default() {
        "token_before" => token_before::run(web, app, token, tasks).await?,
        "token_after" => token_after::run(web, app, token, tasks).await?,
        "tls_before" => tls_before::run(web, app, tls().await?).await?,
        "tls_after" => tls_after::run(web, app, tls().await?.get_inner()).await?,
        "grpc_before" => grpc_before::run([web, grpc], services, token).await?,
        "grpc_after" => grpc_after::run([web, grpc], services, token).await?,
        "old_tonic" => old_tonic::run(web, tonic_012::service::Routes::new(OldTicker)).await?,
        framework => frameworks::run(framework, web).await?,
    }
    Ok(())
}
