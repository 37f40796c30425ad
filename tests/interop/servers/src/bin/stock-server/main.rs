//! Stock libraries behind one port, stopped by this crate or by the framework alone. Only this file
//! knows of shutdown.

mod answer;
mod connect;
mod events;
mod graphql;
mod grpc;
mod mcp;
mod ndjson;
mod single_connection;
mod sockets;

use std::time::Duration;

use axum::Router;
use clap::{Parser, ValueEnum};
use stock_servers::socket::{Socket, Transport};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::signal::unix::{SignalKind, signal};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_web::GrpcWebLayer;
use tower::Layer;

use self::answer::Answer;

/// Serves on an inherited socket until SIGTERM, and prints `draining` when that has taken effect.
///
/// With the crate, SIGUSR1 drains and SIGUSR2 resumes. SIGHUP is the cue for a cued answer.
#[derive(Parser)]
struct Flags {
    #[arg(long)]
    framework: Framework,
    #[arg(long, default_value = "tcp")]
    transport: Transport,
    #[arg(long, default_value = "ours")]
    shutdown: Shutdown,
    #[arg(long, default_value = "0")]
    grace_ms: u64,
    #[arg(long, value_delimiter = ',')]
    setting: Vec<Setting>,
    #[arg(long, default_value = "finite")]
    answer: Answer,
}

#[derive(Clone, Copy, ValueEnum)]
enum Framework {
    Axum,
    Tonic,
    TonicWeb,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shutdown {
    Ours,
    Framework,
}

/// The one-line settings that docs/clients.md gives.
#[derive(Clone, Copy, ValueEnum)]
enum Setting {
    Ndjson,
    Multipart,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let socket = Socket::inherit(flags.transport)?;
    let mut cue = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        cue.recv().await;
        answer::cue();
    });
    match flags.shutdown {
        Shutdown::Ours => with_the_crate(socket, flags).await,
        Shutdown::Framework => with_the_framework(socket, flags).await,
    }
}

fn app(answer: Answer) -> Router {
    let grpc_web = GrpcWebLayer::new().layer(grpc::service(answer));
    Router::new()
        .merge(events::routes(answer))
        .merge(graphql::routes(answer))
        .merge(ndjson::routes(answer))
        .merge(sockets::routes(answer))
        .nest_service("/connect", connect::service(answer))
        .nest_service("/mcp", mcp::service(answer))
        .route_service("/ticker.Ticker/{method}", grpc_web)
        .layer(sockets::socket_io(answer))
}

async fn with_the_crate(socket: Socket, flags: Flags) -> Result<(), BoxError> {
    let streams = ShutdownManager::with_grace_period(Duration::from_millis(flags.grace_ms));
    streams.shutdown_on_signal()?;
    drain_on_signal(streams.clone())?;
    let draining = streams.draining();
    tokio::spawn(async {
        draining.await;
        println!("draining");
    });

    let layer = ShutdownLayer::new(&streams);
    let layer = flags.setting.iter().fold(layer, |layer, setting| match setting {
        Setting::Ndjson => layer.treat_as_stream("application/x-ndjson"),
        Setting::Multipart => layer.treat_as_stream("multipart/mixed"),
    });

    // As in docs/deploying.md.
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("liveness", ServingStatus::Serving).await;
    stream_shutdown::tonic::report_health(&streams, reporter, &[]).await;
    let routes = Routes::new(grpc::service(flags.answer)).add_service(health);

    socket.announce()?;
    let serve = match flags.framework {
        Framework::Axum => socket.serve(app(flags.answer), layer),
        Framework::Tonic => {
            stream_shutdown::tonic::serve(socket.tcp()?, Server::builder(), routes, layer)
        }
        Framework::TonicWeb => {
            let server = Server::builder().accept_http1(true).layer(GrpcWebLayer::new());
            stream_shutdown::tonic::serve(socket.tcp()?, server, routes, layer)
        }
    };
    println!("{}", serve.await?);
    Ok(())
}

fn drain_on_signal(streams: ShutdownManager) -> Result<(), BoxError> {
    let mut drain = signal(SignalKind::user_defined1())?;
    let mut resume = signal(SignalKind::user_defined2())?;
    tokio::spawn(async move {
        while drain.recv().await.is_some() {
            streams.drain();
            resume.recv().await;
            println!("resumed: {:?}", streams.resume());
        }
    });
    Ok(())
}

async fn with_the_framework(socket: Socket, flags: Flags) -> Result<(), BoxError> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let stop = async move {
        sigterm.recv().await;
        println!("draining");
    };

    socket.announce()?;
    let routes = Routes::new(grpc::service(flags.answer));
    let incoming = |listener| TcpIncoming::from(listener).with_nodelay(Some(true));
    match flags.framework {
        Framework::Axum => socket.serve_by_axum_alone(app(flags.answer), stop).await?,
        Framework::Tonic => {
            let server = Server::builder();
            server.serve_with_incoming_shutdown(routes, incoming(socket.tcp()?), stop).await?;
        }
        Framework::TonicWeb => {
            let server = Server::builder().accept_http1(true).layer(GrpcWebLayer::new());
            server.serve_with_incoming_shutdown(routes, incoming(socket.tcp()?), stop).await?;
        }
    }
    Ok(())
}
