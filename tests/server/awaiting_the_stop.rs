//! Work that awaits the stop does not wait for itself.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::{Extension, Path};
use axum::response::sse::{Event, Sse};
use futures::{StreamExt, stream};
use stream_shutdown::lifecycle::{Lifecycle, Phase};
use stream_shutdown::{Permit, ShutdownManager};
use tokio::time::sleep;

use crate::client::{Client, VERSIONS};
use crate::memory::*;

fn admin(streams: &ShutdownManager) -> Router {
    let streams = streams.clone();
    let handler = async move |Path(order): Path<String>, _: Extension<Permit>| {
        let stop = if order == "drain" { streams.drain() } else { streams.shutdown() };
        let counts = stop.await.counts();
        streams.released().await;
        format!("{} closed, {} held", counts.closed(), counts.held())
    };
    Router::new().route("/{order}", axum::routing::post(handler))
}

#[tokio::test(start_paused = true)]
async fn an_admin_route_on_an_idle_server_answers_at_once() {
    for (version, path) in VERSIONS.map(|it| [(it, "/drain"), (it, "/shutdown")]).concat() {
        let streams = policy(3000, 5000);
        let server = Memory::http(admin(&streams), &streams);
        let mut client = Client::over(server.connect(1024), version).await;
        let asking = async {
            let reply = client.try_send("POST", path, &[], "").await.unwrap();
            assert_eq!(reply.text().await, (200, "0 closed, 0 held".into()), "{version:?} {path}");
        };
        let took = time(asking).await;
        // An HTTP/2 connection may bring more requests until its client has seen the GOAWAY.
        let last_requests = if version == http::Version::HTTP_2 { ms(1000) } else { ms(0) };
        assert!(took < SWEEP + last_requests + ms(10), "{version:?} {path}: {took:?}");
        streams.shutdown();
        assert_eq!(server.report().await.connections_cut(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn it_still_waits_for_other_work() {
    let streams = policy(3000, 5000);
    let server = Memory::http(admin(&streams), &streams);
    tokio::spawn(streams.track(stream::once(sleep(ms(1000)))).count());
    assert_about(time(server.ask("POST /drain")).await, 1000);
}

#[tokio::test(start_paused = true)]
async fn a_future_under_a_permit_does_not_wait_for_itself_and_counts_again_if_it_gives_up() {
    let streams = policy(3000, 5000);
    let work = streams.admit().unwrap().run(async { streams.shutdown().await });
    assert_eq!(work.await.elapsed(), Duration::ZERO);

    let streams = policy(3000, 5000);
    let other = streams.admit().unwrap();
    let impatient = async {
        assert!(tokio::time::timeout(ms(100), streams.shutdown()).await.is_err());
        drop(other);
        sleep(ms(900)).await;
    };
    let (_, report) = tokio::join!(streams.admit().unwrap().run(impatient), streams.closed());
    assert_about(report.elapsed(), 1000);
}

#[tokio::test(start_paused = true)]
async fn nor_does_a_worker() {
    let lifecycle = Lifecycle::new();
    let streams = policy(3000, 5000).register_shutdown(&lifecycle);
    lifecycle.worker(Phase::STREAMS, "operator", async move |_| {
        sleep(ms(100)).await;
        assert_eq!(streams.shutdown().await.counts().closed(), 0);
        Ok(())
    });
    let report = lifecycle.run_until(std::future::pending()).await;
    assert!(report.elapsed() < ms(10), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_streamed_answer_that_awaits_its_own_drain_is_delivered() {
    let streams = policy(3000, 5000);
    let admin = streams.clone();
    let answer = async move || {
        let done = async move { admin.drain().await.to_string() };
        let lines = stream::iter(["draining".to_owned()]).chain(stream::once(done));
        Sse::new(lines.map(|line| Ok::<_, Infallible>(Event::default().data(line))))
    };
    let server = Memory::http(Router::new().fallback(answer), &streams);
    let mut reply = server.client().await.try_send("POST", "/", &[], "").await.unwrap();
    let end = reply.read_to_end().await;
    assert!(end.is_ok(), "{}\n{}", String::from_utf8_lossy(&reply.data), streams.report());
}
