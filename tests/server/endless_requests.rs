//! A scope that is chosen by the request, and requests that never end by themselves.

use std::convert::Infallible;
use std::future::pending;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Sse;
use axum::routing::{any, get};
use futures::{FutureExt, StreamExt, stream};
use stream_shutdown::ShutdownManager;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::lifecycle::Probes;
use tokio::time::{Instant, sleep};
use tonic::service::Routes;
use tonic::{Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::{ServiceExt, service_fn};

use crate::client::{Client, LONG, NOISE, VERSIONS, eventually};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::loopback::{Server, event, manager};
use crate::memory::*;
use crate::ticker::Clock;
use crate::ticker::proto::Note;
use crate::ticker::proto::ticker_server::TickerServer;

const UPLOAD: &str = "/files.Files/Upload";

/// A subscription, a unary method, and a client-streaming method that answers when its request ends.
fn routes() -> Routes {
    let upload = service_fn(async |request: tonic::Request<Streaming<Note>>| {
        request.into_inner().count().await;
        Ok::<_, Status>(Response::new(Note::default()))
    });
    let upload = async move |request: Request| {
        let mut grpc = tonic::server::Grpc::new(ProstCodec::default());
        grpc.client_streaming(upload, request).await
    };
    Routes::new(TickerServer::new(Clock)).into_axum_router().route(UPLOAD, any(upload)).into()
}

async fn upload_nothing(client: &Ticker) -> Status {
    let mut grpc = tonic::client::Grpc::new(client.0.clone());
    grpc.ready().await.unwrap();
    let (notes, codec) =
        (tonic::Request::new(stream::pending()), ProstCodec::<Note, Note>::default());
    grpc.client_streaming(notes, UPLOAD.parse().unwrap(), codec).await.unwrap_err()
}

fn selecting(streams: &ShutdownManager, paths: &'static [&str]) -> ShutdownLayer {
    let endless = streams.scope("endless").endless().build();
    ShutdownLayer::new(streams)
        .select(move |head| paths.contains(&head.uri.path()).then(|| endless.clone()))
}

#[tokio::test]
async fn a_subscription_and_an_idle_upload_close_at_once_while_a_unary_call_finishes() {
    let streams = manager(LONG);
    let layer = selecting(&streams, &["/ticker.Ticker/Ticks", UPLOAD]);
    let tonic = tonic::transport::Server::builder();
    let server =
        Server::start(|it| stream_shutdown::tonic::serve(it, tonic, routes(), layer)).await;
    let client = Ticker::connect(server.address).await;
    let ticks = client.ticks(10, None).await.unwrap();
    let stop = async {
        eventually(async || streams.active() == 3).await;
        streams.shutdown();
        Instant::now()
    };
    let endless =
        async { (tokio::join!(read_ticks(ticks), upload_nothing(&client)), Instant::now()) };
    let unary = async { (client.echo("slow", 2500).await, Instant::now()) };
    let (began, (((_, subscription), upload), closed_at), (reply, answered_at)) =
        tokio::join!(stop, endless, unary);

    for status in [subscription.unwrap(), upload] {
        assert_unavailable(&status, "closed");
        assert_eq!(status.metadata().get("shutdown-scope").unwrap(), "endless");
    }
    assert_eq!(reply.unwrap(), "slow");
    assert!(closed_at < answered_at && closed_at - began < NOISE);
    let report = server.report().await;
    assert_eq!((report.counts().finished(), report.counts().closed()), (1, 2));
    assert!(report.elapsed() < ms(2500) + NOISE && report.waiting().is_empty(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_refused_at_the_close_and_a_body_of_any_type_is_broken() {
    for version in VERSIONS {
        let streams = policy(10_000, 5000);
        let lines = || stream::iter([Ok::<_, Infallible>("line\n")]).chain(stream::pending());
        let app = Router::new()
            .route("/poll", get(pending::<()>))
            .route("/tail", get(async move || Body::from_stream(lines())))
            .route("/ready", get("news"));
        let server = Memory::http(app, selecting(&streams, &["/poll", "/tail", "/ready"]));
        let connect = async || Client::over(server.connect(1024), version).await;
        let (mut tail, mut poller) = (connect().await.get("/tail").await, connect().await);
        let drain = async { (sleep(ms(1000)).await, streams.drain()) };
        let polling = async { assert_eq!(poller.get("/poll").await.status(), 503) };
        assert_about(tokio::join!(time(polling), drain).0, 1000);
        assert!(tail.read_to_end().await.is_err() && tail.data == b"line\n");

        // A newcomer is refused too, unless its handler has an answer ready.
        assert_eq!(connect().await.get("/poll").await.status(), 503);
        assert_eq!(connect().await.get("/ready").await.text().await, (200, "news".into()));
        let counts = streams.report().counts();
        assert_eq!((counts.closed(), counts.refused()), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_on_a_route_needs_no_server_for_that() {
    let streams = policy(10_000, 5000);
    let polls = ShutdownLayer::new(&streams.scope("polls").endless().build());
    let app = Router::new().route("/", get(pending::<()>).layer(polls));
    let stop = async { (sleep(ms(1000)).await, streams.shutdown().await).1 };
    let (response, report) = tokio::join!(app.oneshot(Request::new(Body::empty())), stop);
    assert_eq!((response.unwrap().status().as_u16(), report.elapsed()), (503, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_merely_has_no_grace_lets_its_handlers_finish() {
    let streams = policy(10_000, 5000);
    let brief = streams.scope("brief").grace_period(ms(0)).build();
    let layer = ShutdownLayer::new(&streams).select(move |_| Some(brief.clone()));
    let server = Memory::http(Router::new().fallback(async || sleep(ms(2000)).await), layer);
    streams.shutdown_on(sleep(ms(1000))).unwrap();
    assert!(ask(&mut server.connect(1024), "POST /").await.starts_with("HTTP/1.1 200"));
}

fn gets_are_endless(streams: &ShutdownManager) -> ShutdownLayer {
    let feeds = streams.scope("feeds").endless().build();
    ShutdownLayer::new(streams).select(move |head| (head.method == "GET").then(|| feeds.clone()))
}

#[tokio::test(start_paused = true)]
async fn the_innermost_layer_decides_the_scope_while_draining_too() {
    let streams = policy(10_000, 5000);
    let finite = || stream::iter(1..=3).then(|id| sleep(ms(100)).map(move |()| event(id)));
    let answer = async move || Sse::new(finite().map(Ok::<_, Infallible>));
    let app = Router::new().route("/", get(answer).layer(ShutdownLayer::new(&streams)));
    let server = Memory::http(app, gets_are_endless(&streams));
    let _open = streams.admit().unwrap();
    streams.shutdown_on(sleep(ms(10))).unwrap();
    for when in ["before the stop", "early in the grace period"] {
        let (_, text) = server.client().await.subscribe("/").await.text().await;
        assert_eq!(text.matches("id: ").count(), 3, "{when}: {text}");
    }
}

#[tokio::test(start_paused = true)]
async fn liveness_passes_in_a_drain_under_the_manuals_select() {
    let streams = policy(10_000, 5000);
    let probes = Probes::new(&streams).health_check("fine", ms(1000), async || Ok(()));
    let server = Memory::http(stream_shutdown::axum::probes(probes), gets_are_endless(&streams));
    assert_eq!(server.client().await.get("/healthz").await.status(), 200);
    streams.drain().await;
    assert_eq!(server.client().await.get("/healthz").await.text().await, (200, "ok\n".into()));
}
