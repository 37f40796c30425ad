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
use axum::http::Method;
use clap::{Parser, ValueEnum};
use connectrpc::CompressionPolicy;
use stock_servers::socket::{Socket, Transport};
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::signal::unix::{SignalKind, signal};
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_web::GrpcWebLayer;
use tower::Layer;
use tower_http::compression::CompressionLayer;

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
    /// It applies to the calls that axum serves.
    #[arg(long)]
    compress: Option<Compress>,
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
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Setting {
    Ndjson,
    Multipart,
    EndlessMcpGet,
    /// A second layer, inside any compression of bodies.
    InnerLayer,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Compress {
    /// Each message, as the call's own protocol provides.
    Messages,
    /// The whole body, with tower-http's defaults.
    Bodies,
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

fn app(flags: &Flags, inner_layer: Option<ShutdownLayer>) -> Router {
    let answer = flags.answer;
    // Python's connectrpc compresses its requests by default.
    let mut grpc = grpc::service(answer).accept_compressed(CompressionEncoding::Gzip);
    let mut connect = connect::service(answer);
    if flags.compress == Some(Compress::Messages) {
        grpc = grpc.send_compressed(CompressionEncoding::Gzip);
        // By default, connectrpc leaves messages as short as these alone.
        connect = connect.with_compression_policy(CompressionPolicy::default().with_min_size(0));
    }
    let mut app = Router::new()
        .merge(events::routes(answer))
        .merge(graphql::routes(answer))
        .merge(ndjson::routes(answer))
        .merge(sockets::routes(answer))
        .nest_service("/connect", connect)
        .nest_service("/mcp", mcp::service(answer))
        .route_service("/ticker.Ticker/{method}", GrpcWebLayer::new().layer(grpc))
        .layer(sockets::socket_io(answer));
    if let Some(layer) = inner_layer {
        app = app.layer(layer);
    }
    if flags.compress == Some(Compress::Bodies) {
        app = app.layer(CompressionLayer::new());
    }
    app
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
        Setting::EndlessMcpGet => {
            let standing = streams.scope("standing").endless().build();
            layer.select(move |head| {
                (head.method == Method::GET && head.uri.path() == "/mcp").then(|| standing.clone())
            })
        }
        Setting::InnerLayer => layer,
    });
    let inner_layer =
        flags.setting.contains(&Setting::InnerLayer).then(|| ShutdownLayer::new(&streams));

    // As in docs/deploying.md.
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("liveness", ServingStatus::Serving).await;
    stream_shutdown::tonic::report_health(&streams, reporter, &[]).await;
    let routes = Routes::new(grpc::service(flags.answer)).add_service(health);

    socket.announce()?;
    let report = match flags.framework {
        Framework::Axum => socket.serve(app(&flags, inner_layer), layer).await?,
        Framework::Tonic => {
            stream_shutdown::tonic::serve(socket.tcp()?, Server::builder(), routes, layer).await?
        }
        Framework::TonicWeb => {
            let server = Server::builder().accept_http1(true).layer(GrpcWebLayer::new());
            stream_shutdown::tonic::serve(socket.tcp()?, server, routes, layer).await?
        }
    };
    println!("{report}");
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
        Framework::Axum => socket.serve_by_axum_alone(app(&flags, None), stop).await?,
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
