//! gRPC and grpc-web, under tonic and on a port shared with axum.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::Either;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::Version;
use hyper_util::rt::TokioIo;
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{ShutdownInProgress, ShutdownManager};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server as Tonic};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};
use tonic_web::GrpcWebLayer;

use crate::client::{Client, LONG, eventually, soon};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::loopback::{Server, bind, manager};
use crate::memory::*;
use crate::ticker::Clock;
use crate::ticker::proto::ticker_server::{self, TickerServer};
use crate::ticker::proto::{Note, Tick, TicksRequest};

fn clock() -> Routes {
    Routes::new(TickerServer::new(Clock))
}

fn tonic(routes: Routes, streams: impl Into<ShutdownLayer>) -> Memory {
    Memory::start(|pipes| stream_shutdown::tonic::serve(pipes, Tonic::builder(), routes, streams))
}

/// A client, and a receiver that gets a message for each connection that it makes.
pub fn connect(server: &Memory) -> (Ticker, mpsc::UnboundedReceiver<()>) {
    let (listener, (count, counted)) = (server.listener.clone(), mpsc::unbounded_channel());
    let connector = tower::service_fn(move |_| {
        let (client, accepted) = tokio::io::duplex(1 << 16);
        let _ = count.send(());
        let connected = listener.unbounded_send(Ok(accepted)).map_err(|_| "refused");
        std::future::ready(connected.map(|()| TokioIo::new(client)))
    });
    let endpoint = Endpoint::from_static("http://localhost").initial_stream_window_size(65_535);
    (Ticker(endpoint.connect_with_connector_lazy(connector)), counted)
}

/// How many of 180 calls fail after the first of two backends has begun to stop, with a stream open.
async fn calls_lost(is_plain: bool) -> usize {
    let (leaving, (listener, first)) = (manager(LONG), bind().await);
    if is_plain {
        let signal = std::future::pending();
        // Some versions of tonic keep their listener until every connection has closed.
        let mut accepted = Box::pin(TcpIncoming::from(listener).take_until(leaving.draining()));
        let incoming = async_stream::stream! {
            while let Some(connection) = accepted.next().await {
                yield connection;
            }
            drop(accepted);
        };
        tokio::spawn(Tonic::builder().serve_with_incoming_shutdown(clock(), incoming, signal));
    } else {
        tokio::spawn(stream_shutdown::tonic::serve(listener, Tonic::builder(), clock(), &leaving));
    }
    let addresses = [first, Server::tonic(&manager(LONG)).await.address];
    // As pick_first does: the first address that accepts.
    let connector = tower::service_fn(move |_| async move {
        tokio::net::TcpStream::connect(&addresses[..]).await.map(TokioIo::new)
    });
    let endpoint = Endpoint::from_static("http://localhost");
    let client = Ticker(endpoint.connect_with_connector_lazy(connector));
    let _stream = client.ticks(99_999, None).await.unwrap();
    leaving.shutdown();
    sleep(ms(500)).await;
    assert!(tokio::net::TcpStream::connect(first).await.is_err());
    let calls = stream::iter(0..180).then(|_| client.echo("hello", 0));
    calls.filter(|reply| std::future::ready(reply.is_err())).count().await
}

#[tokio::test]
async fn a_client_of_two_backends_loses_no_more_calls_than_with_plain_tonic() {
    // tonic's client loses the one call with which it discovers a GOAWAY.
    let (plain, ours) = tokio::join!(calls_lost(true), calls_lost(false));
    assert!(ours <= plain && plain <= 1, "{ours} against {plain}");
}

#[tokio::test(start_paused = true)]
async fn a_client_whose_calls_are_served_while_draining_is_sent_away_once() {
    let streams = manager(LONG);
    let server = tonic(clock(), ShutdownLayer::new(&streams).while_draining(|_| Verdict::Usual));
    let (client, connections) = connect(&server);
    let _stream = client.ticks(99_999, None).await.unwrap();
    streams.shutdown();
    sleep(ms(150)).await;
    let _discovers_the_goaway = client.echo("hello", 0).await;
    for _ in 0..100 {
        sleep(ms(150)).await;
        client.echo("hello", 0).await.unwrap();
        client.ticks(10, None).await.unwrap();
    }
    assert_eq!(connections.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn while_running_connections_share_one_run_of_tonics_server() {
    let server = tonic(clock(), &manager(LONG));
    tokio::task::yield_now().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let _clients = [(); 10].map(|()| server.connect(1024));
    sleep(ms(10)).await;
    assert_eq!(tasks(), before + 10 + 1);
}

#[tokio::test(start_paused = true)]
async fn connections_that_come_and_go_during_a_drain_share_one_run_too() {
    let streams = manager(LONG);
    let server = tonic(clock(), &streams);
    streams.drain();
    tokio::task::yield_now().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for _ in 0..10 {
        connect(&server).0.echo("hello", 0).await.unwrap();
    }
    sleep(ms(1000)).await;
    assert_eq!(tasks(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_large_last_message_waits_for_a_reader_that_pauses_and_not_for_one_that_stalls() {
    let streams = policy(20_000, 500);
    let server = tonic(clock(), &streams);
    let mut grpc = tonic::client::Grpc::new(connect(&server).0.0);
    let mut call = async |count| {
        grpc.ready().await.unwrap();
        let request =
            Request::new(TicksRequest { every_ms: Some(1), count, after: 0, bytes: 300_000 });
        let codec = tonic_prost::ProstCodec::<_, Tick>::default();
        grpc.server_streaming(request, "/ticker.Ticker/Ticks".parse().unwrap(), codec)
            .await
            .unwrap()
            .into_inner()
    };
    let (pauses, stalls) = (call(Some(1)).await, call(None).await);
    streams.drain();
    sleep(ms(2000)).await;
    assert!(matches!(read_ticks(pauses).await, (1, None)));
    assert_about(time(streams.released()).await, 18_500);
    assert!(read_ticks(stalls).await.1.is_some());
}

/// Reads its requests in a task of its own, and reports how they ended.
struct Spawning(mpsc::UnboundedSender<Result<(), Status>>, Option<ShutdownManager>);

#[tonic::async_trait]
impl ticker_server::Ticker for Spawning {
    type TicksStream = BoxStream<'static, Result<Tick, Status>>;
    type ChatStream = BoxStream<'static, Result<Note, Status>>;

    async fn echo(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        Clock.echo(request).await
    }

    async fn ticks(
        &self,
        request: Request<TicksRequest>,
    ) -> Result<Response<Self::TicksStream>, Status> {
        Clock.ticks(request).await
    }

    async fn chat(
        &self,
        request: Request<Streaming<Note>>,
    ) -> Result<Response<Self::ChatStream>, Status> {
        let (report, notes) = (self.0.clone(), request.into_inner());
        tokio::spawn(async move { report.send(notes.try_for_each(async |_| Ok(())).await) });
        Ok(Response::new(match &self.1 {
            Some(scope) => scope.track_fallible(stream::pending()).boxed(),
            None => stream::pending().boxed(),
        }))
    }
}

#[tokio::test]
async fn a_closed_calls_request_stream_yields_the_error_too() {
    for (is_under_axum, is_by_hand, keeps_sending) in
        [(false, false, false), (false, false, true), (false, true, false), (true, false, true)]
    {
        let (streams, (report, mut reports)) = (manager(Duration::ZERO), mpsc::unbounded_channel());
        let scope = streams.scope("chat").build();
        let routes =
            Routes::new(TickerServer::new(Spawning(report, is_by_hand.then(|| scope.clone()))));
        let server = Server::start(|listener| match is_under_axum {
            true => Either::Left(stream_shutdown::axum::serve(
                listener,
                routes.into_axum_router(),
                &streams,
            )),
            false => Either::Right(stream_shutdown::tonic::serve(
                listener,
                Tonic::builder(),
                routes,
                &streams,
            )),
        });
        let client = Ticker::connect(server.await.address).await;
        let pause = if keeps_sending { ms(1) } else { LONG };
        let notes = stream::repeat(()).then(move |()| sleep(pause)).map(|()| Note::default());
        let mut answers = client.chat(notes).await;
        sleep(ms(20)).await;
        if is_by_hand { &scope } else { &streams }.drain();
        assert_unavailable(&soon(answers.message()).await.unwrap_err(), "closed");
        let status = soon(reports.recv()).await.unwrap().unwrap_err();
        assert!(ShutdownInProgress::from_status(&status).is_some(), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_web_ends_with_unavailable_in_its_body_before_and_after_the_close() {
    for content_type in ["application/grpc-web+proto", "application/grpc-web-text"] {
        for is_under_axum in [false, true] {
            let streams = manager(Duration::ZERO);
            let server = if is_under_axum {
                let grpc = clock().into_axum_router().layer(GrpcWebLayer::new());
                Memory::http(Router::new().route("/", get("page")).merge(grpc), &streams)
            } else {
                let server = Tonic::builder().accept_http1(true).layer(GrpcWebLayer::new());
                Memory::start(|pipes| {
                    stream_shutdown::tonic::serve(pipes, server, clock(), &streams)
                })
            };
            let is_text = content_type.ends_with("text");
            let call = async |method: &str| {
                let mut client = Client::over(server.connect(1024), Version::HTTP_11).await;
                let headers = [("content-type", content_type), ("accept", content_type)];
                let empty: &[u8] = if is_text { b"AAAAAAA=" } else { &[0; 5] };
                client
                    .try_send("POST", &format!("/ticker.Ticker/{method}"), &headers, empty)
                    .await
                    .unwrap()
            };
            let body = |data: &[u8]| {
                let groups =
                    data.chunks(4).flat_map(|group| BASE64_STANDARD.decode(group).unwrap());
                String::from_utf8_lossy(&if is_text { groups.collect() } else { data.to_vec() })
                    .into_owned()
            };
            let mut stream = call("Ticks").await;
            stream.read().await.unwrap();
            sleep(ms(10)).await;
            streams.drain();
            stream.read_to_end().await.unwrap();
            assert!(body(&stream.data).contains("grpc-status:14\r\n"));

            let mut late = call("Ticks").await;
            late.read_to_end().await.unwrap();
            assert!(body(&late.data).contains("grpc-status:14\r\n"));
            let mut reply = call("Echo").await;
            reply.read_to_end().await.unwrap();
            assert!(body(&reply.data).contains("grpc-status:0\r\n"));
        }
    }
}

#[tokio::test]
async fn the_error_converts_to_unavailable() {
    let streams = manager(Duration::ZERO).scope("caf\u{e9}\n").build();
    streams.hand_over("b.example:443").unwrap();
    let mut tracked = streams.track_fallible(stream::pending::<Result<(), Status>>());
    streams.shutdown();

    let status = tracked.next().await.unwrap().unwrap_err();
    assert_unavailable(&status, "closed");
    assert_eq!(status.message(), "shutdown in progress");
    assert_eq!(status.metadata().get("shutdown-scope").unwrap(), "caf%C3%A9%0A");
    assert_eq!(status.metadata().get("shutdown-hand-over").unwrap(), "b.example:443");
    assert_unavailable(&streams.admit().unwrap_err().into(), "refused");
}

#[tokio::test]
async fn no_final_status_is_lost_among_a_thousand() {
    let streams = manager(Duration::ZERO);
    let server = Server::tonic(&streams).await;
    let mut readers = Vec::new();
    for _ in 0..10 {
        let client = Ticker::connect(server.address).await;
        for _ in 0..100 {
            readers.push(tokio::spawn(read_ticks(client.ticks(99_999, None).await.unwrap())));
        }
    }
    streams.shutdown();
    let report = server.report().await;
    assert_eq!((report.counts().closed(), report.connections_cut()), (1000, 0));
    for reader in readers {
        let (seen, status) = reader.await.unwrap();
        assert_eq!(seen, 1);
        assert_unavailable(&status.unwrap(), "closed");
    }
}

#[tokio::test]
async fn a_unary_call_in_flight_gets_its_reply_after_the_close() {
    let streams = manager(Duration::ZERO);
    let server = Server::tonic(&streams).await;
    let client = Ticker::connect(server.address).await;
    let call = tokio::spawn(async move { client.echo(&"x".repeat(1_000_000), 500).await });
    eventually(async || streams.active() == 1 || call.is_finished()).await;
    streams.shutdown();
    assert_eq!(call.await.unwrap().unwrap().len(), 1_000_000);
    assert_eq!(server.report().await.connections_cut(), 0);
}

#[tokio::test]
async fn a_drain_sends_goaway_serves_newcomers_and_can_be_resumed() {
    let streams = manager(LONG);
    let server = Server::tonic(&streams).await;
    let client = Ticker::connect(server.address).await;
    let mut ticks = client.ticks(10, None).await.unwrap();
    let mut watch = client.watch().await;
    assert_eq!(watch.next().await, Ok(Serving));
    let headers = [("content-type", "application/grpc")];
    let call = async |client: &mut Client, method| {
        let path = format!("/ticker.Ticker/{method}");
        client.try_send("POST", &path, &headers, &[0; 5][..]).await.unwrap()
    };
    let mut idle = Client::connect(server.address, Version::HTTP_2).await;
    call(&mut idle, "Echo").await.text().await;

    streams.drain();
    assert_eq!(watch.next().await, Ok(NotServing));
    soon(idle.connection).await.unwrap();
    let newcomer = Ticker::connect(server.address).await;
    assert_eq!(newcomer.echo("served", 0).await.unwrap(), "served");
    assert_eq!(newcomer.check("ticker.Ticker").await, NotServing);
    assert!(matches!(read_ticks(newcomer.ticks(10, Some(3)).await.unwrap()).await, (3, None)));

    streams.resume().unwrap();
    assert_eq!(watch.next().await, Ok(Serving));
    assert_eq!(Ticker::connect(server.address).await.echo("again", 0).await.unwrap(), "again");
    assert_eq!(soon(ticks.message()).await.unwrap().unwrap().id, 1);

    drop(ticks);
    streams.shutdown();
    assert_eq!([watch.next().await, watch.next().await], [Ok(NotServing), Err(Code::Unavailable)]);
    assert_eq!(server.report().await.connections_cut(), 0);
}
