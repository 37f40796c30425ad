//! What a handler has finished, its client gets, as it does under plain axum.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Extension;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Sse};
use axum::routing::any;
use futures::{FutureExt, StreamExt, stream};
use http::{StatusCode, Version};
use stream_shutdown::Permit;
use stream_shutdown::ShutdownManager;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tonic::service::Routes;
use tower::ServiceExt;
use tower_http::compression::CompressionLayer;

use crate::client::{Client, EVENT_SOURCE, VERSIONS};
use crate::grpc_client::{Ticker, assert_unavailable, read_ticks};
use crate::loopback::{Server, event, manager, three_events};
use crate::memory::*;
use crate::successor::{BOTH, Deploy, client};
use crate::ticker::Clock;
use crate::ticker::proto::ticker_server::TickerServer;

fn no_grace(streams: &ShutdownManager) -> ShutdownManager {
    streams.scope("watchers").grace_period(Duration::ZERO).build()
}

/// Stops the server once the handler has begun, and returns the status and the body.
async fn through_a_stop<R: IntoResponse>(
    grace: u64,
    request: impl Fn(String) -> reqwest::RequestBuilder,
    handler: impl Fn(&ShutdownManager) -> R + Clone + Send + Sync + 'static,
) -> [(u16, String); 2] {
    let mut outcomes = Vec::new();
    for under in BOTH {
        let (tell, mut has_begun) = mpsc::unbounded_channel();
        let mut deploy = Deploy::start(under, ms(grace), |streams, _| {
            let (streams, handler, tell) = (streams.clone(), handler.clone(), tell.clone());
            Router::new().fallback(async move || {
                let response = handler(&streams).into_response();
                tell.send(()).unwrap();
                sleep(ms(100)).await;
                response
            })
        });
        let response = request(deploy.url("/")).send();
        let (response, ()) = tokio::join!(response, has_begun.recv().map(|_| deploy.stop()));
        let response = response.unwrap();
        outcomes.push((response.status().as_u16(), response.text().await.unwrap()));
    }
    outcomes.try_into().unwrap()
}

fn post(url: String) -> reqwest::RequestBuilder {
    client().post(url)
}

fn subscribe(url: String) -> reqwest::RequestBuilder {
    EVENT_SOURCE
        .iter()
        .fold(client().get(url), |request, (name, value)| request.header(*name, *value))
}

#[tokio::test]
async fn a_finished_event_is_the_answer_even_with_no_grace() {
    let one = || stream::iter([Ok::<_, Infallible>(Event::default().data("done"))]);
    let expected = [(); 2].map(|()| (200, "data: done\n\n".to_owned()));
    for request in [post, subscribe] {
        assert_eq!(through_a_stop(0, request, move |_| Sse::new(one())).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn so_it_is_under_the_helper_and_a_route_layer_while_a_stream_is_refused() {
    for version in VERSIONS {
        let streams = policy(0, 5000);
        let (finished, endless) = (streams.clone(), streams.clone());
        let one = || stream::iter([Ok::<_, Infallible>(event(1))]);
        let layer = stream_shutdown::http::ShutdownLayer::new(&streams);
        let app = Router::new()
            .route("/helper", any(async move || stream_shutdown::axum::sse(&finished, one())))
            .route("/layer", any(async move || Sse::new(one())).layer(layer))
            .fallback(async move || {
                stream_shutdown::axum::sse(&endless, stream::pending::<Event>())
            });
        let server = Memory::http(app, &streams);
        streams.drain();
        for (path, status) in [("/helper", 200), ("/layer", 200), ("/endless", 503)] {
            let mut client = Client::over(server.connect(1 << 16), version).await;
            let (got, text) = client.try_send("POST", path, &[], "").await.unwrap().text().await;
            assert_eq!((got, text.contains("id: 1")), (status, status == 200), "{path}");
        }
        assert_eq!(streams.report().counts().refused(), 1);
    }
}

#[tokio::test]
async fn grpc_messages_that_are_ready_are_sent_and_a_stream_is_ended_when_it_waits() {
    for (every_ms, count) in [(0, 0), (0, 1), (0, 500), (300, 2)] {
        let (streams, (tell, mut has_begun)) = (manager(Duration::ZERO), mpsc::unbounded_channel());
        let late = axum::middleware::map_response(move |response: axum::response::Response| {
            tell.send(()).unwrap();
            sleep(ms(100)).map(|()| response)
        });
        let routes =
            Routes::from(Routes::new(TickerServer::new(Clock)).into_axum_router().layer(late));
        let tonic = tonic::transport::Server::builder();
        let server =
            Server::start(|it| stream_shutdown::tonic::serve(it, tonic, routes, &streams)).await;
        let client = Ticker::connect(server.address).await;
        let stop = has_begun.recv().map(|_| drop(streams.shutdown()));
        let ticks = tokio::join!(client.ticks(every_ms, Some(count)), stop).0.unwrap();
        let (read, status) = read_ticks(ticks).await;
        if every_ms == 0 {
            assert_eq!((read, status.is_none()), (count.into(), true));
        } else {
            assert_eq!(read, 1);
            assert_unavailable(&status.unwrap(), "closed");
        }
    }
}

#[tokio::test]
async fn a_watcher_that_ends_quietly_or_is_tracked_in_its_task_does_not_cut_the_answer() {
    for is_tracked_in_its_task in [false, true] {
        let [plain, ours] = through_a_stop(10_000, post, move |streams| {
            let watchers = no_grace(streams);
            let watch = move || watchers.track(stream::pending::<()>());
            match is_tracked_in_its_task {
                true => tokio::spawn(async move { watch().count().await }),
                false => tokio::spawn(watch().end_quietly().count()),
            };
            Sse::new(
                stream::iter(1..=8)
                    .then(|id| sleep(ms(30)).map(move |()| Ok::<_, Infallible>(event(id)))),
            )
        })
        .await;
        assert_eq!((ours.1.matches("id: ").count(), &ours), (8, &plain));
    }
}

#[tokio::test]
async fn a_watchers_cut_does_not_replace_the_handlers_status() {
    for status in [StatusCode::FORBIDDEN, StatusCode::INTERNAL_SERVER_ERROR] {
        for request in [post, subscribe] {
            let outcomes = through_a_stop(10_000, request, move |streams| {
                tokio::spawn(no_grace(streams).track(stream::pending::<()>()).count());
                (status, "mine")
            });
            assert_eq!(outcomes.await, [(); 2].map(|()| (status.as_u16(), "mine".to_owned())));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_on_a_refused_stream_does_not_break_a_compressed_reply() {
    let streams = policy(5000, 5000);
    let audits = streams.scope("audits").build();
    audits.drain();
    let handler = async move || {
        tokio::spawn(audits.track(stream::pending::<()>()).count()).await.unwrap();
        axum::Json(Vec::from_iter(0..1000))
    };
    let app = Router::new().fallback(handler).layer(CompressionLayer::new());
    let gzip = [("accept-encoding", "gzip")];
    let request = axum::extract::Request::builder().header(gzip[0].0, gzip[0].1);
    let plain = app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    let plain = axum::body::to_bytes(plain.into_body(), usize::MAX).await.unwrap();

    let server = Memory::http(app, &streams);
    for version in [Version::HTTP_11, Version::HTTP_2] {
        let mut client = Client::over(server.connect(1 << 16), version).await;
        let mut reply = client.try_send("GET", "/", &gzip, "").await.unwrap();
        reply.read_to_end().await.unwrap();
        assert_eq!(reply.response.headers()["content-encoding"], "gzip");
        assert_eq!(reply.data, plain);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_taken_from_a_mailbox_is_delivered() {
    let streams = policy(0, 5000);
    let (post, mailbox) = mpsc::unbounded_channel();
    (1..=3).for_each(|id| post.send(Ok::<_, Infallible>(event(id))).unwrap());
    let mailbox = Arc::new(Mutex::new(mailbox));
    let shared = mailbox.clone();
    let read =
        async move || Sse::new(stream::poll_fn(move |cx| shared.lock().unwrap().poll_recv(cx)));
    let server = Memory::http(Router::new().fallback(read), &streams);
    streams.drain().await;

    let (_, text) = server.client().await.subscribe("/").await.text().await;
    let (delivered, left) = (text.matches("id: ").count(), mailbox.lock().unwrap().len());
    assert_eq!(delivered + left, 3, "{delivered} delivered, {left} left");
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_export_that_is_cut_does_not_look_complete_to_a_slow_client() {
    let streams = policy(500, 30_000);
    let tracker = streams.clone();
    let export = async move || {
        let mut rows = tracker.track(stream::repeat("x".repeat(4096)).take(10_000));
        let (send, mut receive) = mpsc::channel(128);
        tokio::spawn(async move {
            while let Some(Ok(row)) = rows.next().await {
                let _ = send.send(Ok::<_, Infallible>(row)).await;
            }
        });
        // Any wait before the head will do, such as one for the first row.
        sleep(ms(1)).await;
        Body::from_stream(stream::poll_fn(move |cx| receive.poll_recv(cx)))
    };
    let server = Memory::http(Router::new().fallback(export), &streams);
    let mut client = Client::over(server.connect(8192), Version::HTTP_11).await;
    let mut reply = client.get("/").await;
    streams.shutdown();
    let end = loop {
        sleep(ms(100)).await;
        match reply.read().await {
            Ok(true) => {}
            end => break end,
        }
    };
    assert!(end.is_err(), "a clean end after {} of 10,000 rows", reply.data.len() / 4096);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stops_at_its_permits_close_does_not_look_complete() {
    let streams = policy(0, 5000);
    let answer = async |Extension(permit): Extension<Permit>| {
        sleep(ms(100)).await;
        Sse::new(three_events().take_until(async move { permit.closed().await }))
    };
    let server = Memory::http(Router::new().fallback(answer), &streams);
    streams.shutdown_on(sleep(ms(50))).unwrap();
    let mut reply = server.client().await.try_send("POST", "/", &[], "").await.unwrap();
    let is_clean = reply.read_to_end().await.is_ok();
    assert!(reply.status() == 503 || !is_clean, "200 and a clean end: {:?}", reply.data);
}

#[tokio::test]
async fn one_large_event_is_the_answer_even_with_no_grace() {
    let large = || Ok::<_, Infallible>(Event::default().data("x".repeat(1_100_000)));
    let [plain, ours] = through_a_stop(0, post, move |_| Sse::new(stream::iter([large()]))).await;
    assert!(ours == plain && ours.0 == 200 && ours.1.len() > 1_100_000, "{}", ours.0);
}

#[tokio::test(start_paused = true)]
async fn an_answer_on_its_way_to_a_slow_client_arrives_whole_and_counts_as_finished() {
    // Each takes longer to read than the flush timeout. The source yields every 32 events.
    for (events, size) in [(900, 1000), (1, 3_000_000)] {
        for (version, is_ours) in VERSIONS.map(|it| [(it, false), (it, true)]).concat() {
            let answer = async move || {
                let event = move |_| Ok::<_, Infallible>(Event::default().data("x".repeat(size)));
                Sse::new(tokio_stream::iter(0..events).map(event))
            };
            let (app, streams) =
                (Router::new().fallback(answer), ShutdownManager::close_immediately());
            let server = Memory::start(|pipes| match is_ours {
                true => stream_shutdown::axum::serve(PipeListener(pipes), app, &streams).boxed(),
                false => {
                    let stop = streams.closed();
                    let server = axum::serve(PipeListener(pipes), app);
                    let server = server.with_graceful_shutdown(stop.clone().map(drop));
                    async { server.await.map(|()| stop.now_or_never().unwrap()) }.boxed()
                }
            });
            // The pipe takes 12 s for the whole answer.
            let (near, far) = (tokio::io::duplex(8192), server.connect(8192));
            tokio::spawn(throttle(far, near.1, events * size / 120));
            let mut client = Client::over(near.0, version).await;
            let mut reply = client.try_send("POST", "/", &[], "").await.unwrap();
            sleep(ms(300)).await;
            streams.shutdown();
            let took = time(async { reply.read_to_end().await.unwrap() }).await;
            assert!(took > ms(6000), "{took:?}");
            assert_eq!(crate::events::whole_events(&reply.data).len(), events);
            drop((reply, client));
            let counts = server.report().await.counts();
            assert_eq!((counts.finished(), counts.closed()), (is_ours.into(), 0), "{version:?}");
        }
    }
}

/// Passes on this many bytes from the server every 100 ms.
async fn throttle(server: DuplexStream, client: DuplexStream, bytes: usize) {
    let ((from_server, mut to_server), (mut from_client, mut to_client)) =
        (tokio::io::split(server), tokio::io::split(client));
    let slowly = async {
        let mut from_server = from_server.take(bytes as u64);
        while tokio::io::copy(&mut from_server, &mut to_client).await.is_ok()
            && from_server.limit() == 0
        {
            sleep(ms(100)).await;
            from_server.set_limit(bytes as u64);
        }
        to_client.shutdown().await
    };
    let _ = tokio::join!(slowly, tokio::io::copy(&mut from_client, &mut to_server));
}

#[tokio::test(start_paused = true)]
async fn after_the_close_a_source_is_read_no_further_than_under_plain_axum() {
    let mut taken = Vec::new();
    for is_ours in [false, true] {
        let count = Arc::new(AtomicUsize::new(0));
        let counted = count.clone();
        let flood = async move || {
            sleep(ms(100)).await;
            let count = move |_: &_| _ = counted.fetch_add(1, Ordering::Relaxed);
            let event = || Ok::<_, Infallible>(Event::default().data("x".repeat(300)));
            Sse::new(stream::repeat_with(event).inspect(count))
        };
        let (app, streams) = (Router::new().fallback(flood), ShutdownManager::close_immediately());
        let server = Memory::start(|pipes| match is_ours {
            true => stream_shutdown::axum::serve(PipeListener(pipes), app, &streams).boxed(),
            false => async { axum::serve(PipeListener(pipes), app).await.map(|_| unreachable!()) }
                .boxed(),
        });
        streams.shutdown_on(sleep(ms(50))).unwrap();
        let _not_reading = server.ask("POST /").await;
        sleep(ms(1000)).await;
        taken.push(count.load(Ordering::Relaxed));
    }
    assert!(taken[0] > 0 && taken[1] <= taken[0] + 1, "{taken:?}");
}

#[tokio::test]
async fn a_request_that_gets_its_whole_answer_after_the_close_counts_as_finished() {
    let (streams, (tell, mut has_begun)) = (manager(Duration::ZERO), mpsc::unbounded_channel());
    let slow = async move || (tell.send(()).unwrap(), sleep(ms(200)).await, "paid").2;
    let server = Server::axum(Router::new().fallback(slow), &streams).await;
    let stop = has_begun.recv().map(|_| drop(streams.shutdown()));
    let (response, ()) = tokio::join!(post(format!("http://{}/", server.address)).send(), stop);
    assert_eq!(response.unwrap().text().await.unwrap(), "paid");
    let counts = server.report().await.counts();
    assert_eq!((counts.finished(), counts.closed()), (1, 0));
}

#[tokio::test]
async fn reqwest_with_an_event_sources_headers_sees_a_cut_as_a_broken_body() {
    let streams = manager(Duration::ZERO);
    let app = Router::new().fallback(async || Sse::new(three_events()));
    let server = Server::axum(app, &streams).await;
    let request = client().get(format!("http://{}/", server.address));
    let request = request.header("accept", "text/event-stream").header("cache-control", "no-cache");
    let response = request.send().await.unwrap();
    streams.shutdown();
    assert!(response.text().await.is_err());
}
