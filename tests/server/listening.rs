//! When a server accepts, and what it does about a listener that fails.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use stream_shutdown::http::{Serve, ShutdownLayer, Verdict};
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{ShutdownManager, ShutdownReport};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::logs::Logs;
use crate::memory::*;

fn app() -> Router {
    Router::new().route("/", get(()))
}

fn http(pipes: Pipes, layer: ShutdownLayer) -> Serve {
    stream_shutdown::axum::serve(PipeListener(pipes), app(), layer)
}

fn grpc(pipes: Pipes, layer: ShutdownLayer) -> stream_shutdown::tonic::Serve {
    stream_shutdown::tonic::serve(pipes, Server::builder(), Routes::default(), layer)
}

#[tokio::test(start_paused = true)]
async fn each_server_closes_its_listener_when_its_clients_need_it_to() {
    type Start = fn(Pipes, ShutdownLayer) -> BoxFuture<'static, io::Result<ShutdownReport>>;
    fn with_predicate(layer: ShutdownLayer) -> ShutdownLayer {
        layer.while_draining(|_| Verdict::Usual)
    }
    // The number is how far into the grace period the listener closes.
    let servers: [(Start, u64); 6] = [
        (|pipes, layer| http(pipes, layer).boxed(), 5000),
        (|pipes, layer| http(pipes, layer).accept_only_while_running().boxed(), 0),
        (|pipes, layer| http(pipes, with_predicate(layer)).boxed(), 10_000),
        (|pipes, layer| grpc(pipes, layer).boxed(), 0),
        (|pipes, layer| grpc(pipes, with_predicate(layer)).boxed(), 10_000),
        (|pipes, layer| grpc(pipes, with_predicate(layer)).accept_only_while_running().boxed(), 0),
    ];
    for (start, closes_at) in servers {
        let builder = ShutdownManager::builder().readiness_delay(ms(1000));
        let streams = builder.grace_period(ms(10_000)).build();
        let (server, _open) =
            (Memory::start(|pipes| start(pipes, (&streams).into())), streams.admit().unwrap());
        streams.drain();
        sleep(ms(2000)).await;
        assert!(!server.listener.is_closed(), "a drain keeps it");
        streams.resume().unwrap();
        streams.shutdown();
        sleep(ms(1000 + closes_at - 10)).await;
        assert!(!server.listener.is_closed(), "{closes_at}");
        sleep(ms(120)).await;
        assert!(server.listener.is_closed(), "{closes_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_successor_leaves_the_socket_alone_until_it_has_started_and_for_good_if_it_fails() {
    for succeeds in [true, false] {
        let (lifecycle, streams) = (Lifecycle::new(), policy(0, 5000));
        let (listener, pipes) = futures::channel::mpsc::unbounded();
        http(pipes, (&streams).into()).accept_only_while_running().register_shutdown(&lifecycle);
        lifecycle.on_start(Phase::RESOURCES, "pool", async move {
            sleep(ms(1000)).await;
            succeeds.then_some(()).ok_or("no database".into())
        });
        let (mut client, waiting) = tokio::io::duplex(1024);
        listener.unbounded_send(Ok(waiting)).unwrap();
        client.write_all(&head("GET /")).await.unwrap();
        drop(lifecycle.run_until(sleep(ms(2000))).await);
        assert_eq!(read_rest(client).await.lines().next(), succeeds.then_some("HTTP/1.1 200 OK"));
    }
}

#[tokio::test(start_paused = true)]
async fn handshakes_under_way_at_the_end_are_waited_for_but_not_for_ever() {
    let streams = policy(0, 5000);
    let shaking_hands = |pipes: Pipes| pipes.then(async |pipe| (sleep(ms(80)).await, pipe).1);
    let server =
        Memory::start(|pipes| stream_shutdown::hyper::serve(shaking_hands(pipes), app(), &streams));
    let mut clients = Vec::new();
    for _ in 0..20 {
        let mut client = server.connect(1024);
        client.write_all(&head("GET /")).await.unwrap();
        clients.push(tokio::spawn(read_rest(client)));
    }
    streams.shutdown();
    let replies = futures::future::try_join_all(clients).await.unwrap();
    assert_eq!(replies.iter().filter(|reply| reply.starts_with("HTTP/1.1 200")).count(), 13);
    assert!(server.report().await.elapsed() < ms(1100));
}

#[tokio::test(start_paused = true)]
async fn a_plain_socket_has_no_handshakes_to_wait_for() {
    let (streams, (listener, _)) = (policy(0, 5000), crate::loopback::bind().await);
    streams.shutdown();
    assert_about(time(stream_shutdown::hyper::serve(listener, app(), &streams)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_keeps_failing_is_logged_and_tried_ten_times_a_second() {
    let (streams, logs, tries) = (policy(0, 5000), Logs::capture(), Arc::new(AtomicUsize::new(0)));
    let counter = tries.clone();
    let failing = stream::repeat_with(move || {
        assert!(counter.fetch_add(1, Ordering::SeqCst) < 1000, "it spins");
        Err::<DuplexStream, _>(io::Error::other("too many open files"))
    });
    let server =
        stream_shutdown::tonic::serve(failing, Server::builder(), Routes::default(), &streams);
    let server = tokio::spawn(server);
    sleep(ms(0)).await;
    tokio::task::yield_now().await;
    assert_eq!(tries.load(Ordering::SeqCst), 2, "one failure costs the next client nothing");
    sleep(ms(10_000)).await;
    assert!((100..120).contains(&tries.load(Ordering::SeqCst)), "{tries:?}");
    let warnings = logs.take("WARN");
    assert_eq!(warnings.len(), 7);
    assert_eq!(
        warnings[6],
        "WARN cannot accept a connection error=too many open files failures=64"
    );
    streams.shutdown();
    assert!(time(server).await < ms(200));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_server_cuts_its_connections_at_once() {
    let (listener, pipes) = futures::channel::mpsc::unbounded();
    let server = http(pipes, (&policy(0, 5000)).into());
    assert!(format!("{server:?}").starts_with("Serve { manager: "));
    let server = tokio::spawn(server);
    let (mut client, accepted) = tokio::io::duplex(1024);
    listener.unbounded_send(Ok(accepted)).unwrap();
    ask(&mut client, "GET /").await;
    server.abort();
    assert_about(time(read_rest(client)).await, 0);
}

#[tokio::test(start_paused = true)]
async fn no_answer_that_takes_under_half_the_grace_period_is_begun_and_then_cut() {
    let answer = async || {
        let part = async |()| Ok::<_, io::Error>((sleep(ms(200)).await, "data: x\n\n").1);
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(stream::iter([(); 7]).then(part)),
        )
    };
    let streams = policy(3000, 5000);
    let server = Memory::http(Router::new().fallback(answer), &streams);
    let mut answers = Vec::new();
    // A proxy makes a connection for each, and turns to another instance when it cannot.
    while !server.listener.is_closed() {
        let mut client = server.connect(1024);
        client.write_all(&head("POST /")).await.unwrap();
        answers.push(tokio::spawn(async move { read_until(&mut client, "\r\n0\r\n\r\n").await }));
        sleep(ms(120)).await;
        streams.shutdown();
    }
    let answers = futures::future::try_join_all(answers).await.unwrap();
    assert!(answers.len() > 10 && answers.iter().all(|it| it.matches("data: x").count() == 7));
    assert_eq!(server.report().await.counts().closed(), 0);
}

#[tokio::test(start_paused = true)]
async fn no_handler_runs_while_a_process_that_failed_to_start_is_draining() {
    let (lifecycle, streams) = (Lifecycle::new(), policy(5000, 5000));
    let _keeps_it_draining = streams.admit().unwrap();
    let (listener, pipes) = futures::channel::mpsc::unbounded();
    http(pipes, (&streams).into()).register_shutdown(&lifecycle);
    lifecycle.on_start(Phase::RESOURCES, "pool", async { Err("no database".into()) });
    let request = async {
        sleep(ms(1000)).await;
        let (mut client, waiting) = tokio::io::duplex(1024);
        listener.unbounded_send(Ok(waiting)).unwrap();
        ask(&mut client, "POST /").await
    };
    let (head, _) = tokio::join!(request, lifecycle.run_until(std::future::pending::<()>()));
    assert!(head.starts_with("HTTP/1.1 503"), "{head}");
}
