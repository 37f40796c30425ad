//! Clients that keep connections in a pool: idle ones close with the port, and the drain waits.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Sse};
use axum::routing::{get, post};
use fastrand::Rng;
use futures::future::join_all;
use futures::{FutureExt, Stream, StreamExt, stream};
use stream_shutdown::http::{ShutdownLayer, Verdict};
use stream_shutdown::{ShutdownManager, Stage};
use tokio::time::{Instant, sleep, timeout};

use crate::client::{LONG, NOISE};
use crate::loopback::{Server, bind};
use crate::memory::*;
use crate::successor::{BOTH, Deploy, Under, client};

/// Three events that name the server, spread over this time.
fn answer(name: &'static str, takes: u64) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let event = move |_| sleep(ms(takes / 3)).map(move |()| Ok(Event::default().data(name)));
    Sse::new(stream::iter(0..3).then(event))
}

fn whole(name: &str) -> String {
    format!("data: {name}\n\n").repeat(3)
}

fn app(_: &ShutdownManager, name: &'static str) -> Router {
    let answer = post(async move |Path(takes)| answer(name, takes));
    Router::new().route("/", get(name)).route("/answer/{takes}", answer)
}

async fn text(request: reqwest::RequestBuilder) -> reqwest::Result<String> {
    request.send().await?.error_for_status()?.text().await
}

/// The answer to a POST on a connection that was just used. Plain axum closes such a connection
/// without waiting, so a request may cross the close, and is then sent again. Ours gets one try.
async fn post_on_kept(under: Under, client: &reqwest::Client, url: &str) -> String {
    let mut response = client.post(url).send().await;
    if response.is_err() && under == Under::PlainAxum {
        response = client.post(url).send().await;
    }
    let answer = async { response?.error_for_status()?.text().await };
    answer.await.unwrap_or_else(|error| panic!("{under:?}: {error:?}"))
}

#[tokio::test]
async fn a_pools_idle_connection_is_gone_before_an_answer_on_it_would_be_cut() {
    join_all(BOTH.map(async |under| {
        let (mut deploy, client) = (Deploy::start(under, ms(4000), app), client());
        let _open = deploy.streams.admit().unwrap();
        assert_eq!(text(client.get(deploy.url("/"))).await.unwrap(), "old");
        deploy.stop();
        sleep(ms(3100)).await;
        let answer = text(client.post(deploy.url("/answer/1500"))).await;
        assert_eq!(answer.unwrap(), whole("new"), "{under:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_kept_connection_that_brings_a_post_just_after_the_signal_gets_its_whole_answer() {
    for under in BOTH {
        let (mut deploy, client) = (Deploy::start(under, ms(10_000), app), client());
        text(client.get(deploy.url("/"))).await.unwrap();
        let began = Instant::now();
        deploy.stop();
        sleep(ms(50)).await;
        let answer = post_on_kept(under, &client, &deploy.url("/answer/600")).await;
        assert!(answer == whole("old") || answer == whole("new"), "{under:?}: {answer}");
        deploy.exit().await;
        assert!(began.elapsed() < ms(700) + NOISE, "{under:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn that_request_is_the_connections_last_with_or_without_a_predicate() {
    for has_predicate in [false, true] {
        let streams = policy(10_000, 5000);
        let layer = ShutdownLayer::new(&streams);
        let layer = if has_predicate { layer.while_draining(|_| Verdict::Usual) } else { layer };
        let server = Memory::http(app(&streams, "old"), layer);
        let mut client = server.ask("POST /answer/0").await;
        read_until(&mut client, "0\r\n\r\n").await;
        streams.shutdown();
        sleep(ms(200)).await;
        assert!(server.listener.is_closed());
        assert!(ask(&mut client, "POST /answer/3000").await.starts_with("HTTP/1.1 200"));
        let rest = read_rest(client).await;
        assert!(rest.matches("old").count() == 3 && rest.ends_with("\r\n0\r\n\r\n"), "{rest}");
        let report = server.report().await;
        assert_eq!((report.counts().finished(), report.counts().closed()), (1, 0));
        assert_about(report.elapsed(), 3200);
    }
}

#[tokio::test]
async fn a_client_that_sends_streamed_posts_back_to_back_moves_and_loses_none() {
    let cases = BOTH.map(|under| [(under, false), (under, true)]).concat();
    join_all(cases.into_iter().map(async |(under, is_anything_open)| {
        let (mut deploy, client) = (Deploy::start(under, ms(3000), app), client());
        let _open = is_anything_open.then(|| deploy.streams.admit().unwrap());
        let url = deploy.url("/answer/60");
        let posts = async {
            let mut by_the_old = 0;
            loop {
                match post_on_kept(under, &client, &url).await {
                    answer if answer == whole("new") => return by_the_old,
                    answer => assert_eq!(answer, whole("old"), "{under:?}"),
                }
                by_the_old += 1;
            }
        };
        let (by_the_old, ()) = tokio::join!(posts, sleep(ms(200)).map(|()| deploy.stop()));
        assert!(by_the_old > 0, "{under:?}");
        deploy.exit().await;
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn steady_requests_do_not_keep_a_stop_with_a_very_long_grace_period_from_ending() {
    for grace in [Duration::from_secs(3600), Duration::MAX] {
        let streams = ShutdownManager::with_grace_period(grace);
        let server = Memory::http(app(&streams, "old"), &streams);
        let mut answers = Vec::new();
        // They overlap, so something is always open.
        while !server.listener.is_closed() {
            answers.push(tokio::spawn(read_rest(server.ask("POST /answer/900").await)));
            streams.shutdown();
            sleep(ms(70)).await;
        }
        for answer in answers {
            assert!(answer.await.unwrap().ends_with("\r\n0\r\n\r\n"));
        }
        let took = server.report().await.elapsed();
        assert!((ms(10_000)..ms(11_200)).contains(&took), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn idle_servers_that_share_a_manager_do_not_wait_for_each_other_and_are_not_counted() {
    let streams = policy(10_000, 5000);
    let scope = streams.scope("admin").build();
    let mut servers = Vec::new();
    for manager in [&streams, &streams, &scope] {
        servers.push(Server::axum(Router::new(), manager).await);
    }
    sleep(ms(10)).await;
    let shutdown = streams.shutdown();
    assert_eq!((streams.active(), streams.report().counts().open()), (0, 0));
    assert_eq!(shutdown.await.counts(), ShutdownManager::close_immediately().report().counts());
    for server in servers {
        assert_about(server.report().await.elapsed(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_dropped_or_no_longer_polled_does_not_hold_its_shutdown() {
    for (is_dropped, most) in [(true, 10), (false, 1300)] {
        let streams = ShutdownManager::with_grace_period(Duration::MAX);
        let mut server = stream_shutdown::axum::serve(bind().await.0, Router::new(), &streams);
        assert!(timeout(ms(10), &mut server).await.is_err());
        let _kept = (!is_dropped).then_some(server);
        assert!(time(streams.shutdown()).await < ms(most));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_holds_no_reversible_drain() {
    let streams = ShutdownManager::with_grace_period(LONG);
    let server = Memory::http(app(&streams, "old"), &streams);
    let _kept = server.ask("GET /").await;
    assert_about(time(streams.drain()).await, 0);
    assert_eq!((streams.stage(), server.listener.is_closed()), (Stage::Drained, false));
}

type Runs = Arc<Mutex<HashMap<u32, u32>>>;

/// What a handler does beside its answer, and whether that answer is events.
const KINDS: [&str; 6] =
    ["events", "text", "quiet-events", "apart-events", "watched-text", "ready-events"];

fn app_with_side_work(streams: &ShutdownManager, name: &'static str, runs: Runs) -> Router {
    let watchers = streams.scope("watchers").grace_period(Duration::ZERO).build();
    let handler = async move |Path((id, kind, takes)): Path<(u32, String, u64)>| {
        *runs.lock().unwrap().entry(id).or_default() += 1;
        let watch = move || watchers.track(stream::pending::<()>());
        match kind.split('-').next().unwrap() {
            "quiet" => drop(tokio::spawn(watch().end_quietly().count())),
            "watched" => drop(tokio::spawn(watch().count())),
            "apart" => drop(tokio::spawn(async move { watch().count().await })),
            _ => {}
        }
        if kind.ends_with("text") || kind.starts_with("ready") {
            sleep(ms(takes)).await;
            let content_type =
                if kind.ends_with("text") { "text/plain" } else { "text/event-stream" };
            let body = stream::iter([Ok::<_, Infallible>(whole(name))]);
            return ([("content-type", content_type)], axum::body::Body::from_stream(body))
                .into_response();
        }
        answer(name, takes).into_response()
    };
    Router::new().route("/{id}/{kind}/{takes}", post(handler))
}

/// Returns how many answers the old server gave.
async fn play(under: Under, seed: u64) -> usize {
    let (mut rng, runs) = (Rng::with_seed(seed), Runs::default());
    let app = |streams: &_, name| app_with_side_work(streams, name, runs.clone());
    let mut deploy = Deploy::start(under, ms(3000), app);
    let _subscriber = rng.bool().then(|| deploy.streams.admit().unwrap());
    let (pools, signal, longest_gap) = ([client(), client()], rng.u64(200..1200), rng.u64(60..400));

    let (mut requests, mut at) = (Vec::new(), 0);
    while at < signal + 3200 {
        // The longest answer is short of half of the grace period by what a busy machine may add.
        let (id, kind, takes) = (requests.len(), rng.choice(KINDS).unwrap(), rng.u64(..1100));
        let client = pools.get(rng.usize(..3)).cloned().unwrap_or_else(client);
        let url = deploy.url(&format!("/{id}/{kind}/{takes}"));
        requests.push(async move {
            sleep(ms(at)).await;
            // Like an SDK, it tries again unless an answer has begun. A request that crosses the close of
            // an idle connection fails under any server.
            let response = match client.post(&url).send().await.and_then(|it| it.error_for_status())
            {
                Ok(response) => response,
                Err(_) => client.post(&url).send().await.unwrap(),
            };
            let answer = response.text().await.unwrap_or_else(|error| error.to_string());
            assert!(
                answer == whole("old") || answer == whole("new"),
                "seed {seed}, {url}: {answer}"
            );
            answer == whole("old")
        });
        at += rng.u64(..longest_gap);
    }
    let (answers, ()) = tokio::join!(join_all(requests), sleep(ms(signal)).map(|()| deploy.stop()));
    deploy.exit().await;
    let runs = runs.lock().unwrap();
    assert!(
        runs.len() == answers.len() && runs.values().all(|&runs| runs == 1),
        "seed {seed}: {runs:?}"
    );
    answers.into_iter().filter(|&is_old| is_old).count()
}

#[tokio::test]
async fn beside_a_successor_every_short_answer_is_whole_and_no_handler_runs_twice() {
    let plain = (0..2).map(|seed| play(Under::PlainAxum, seed));
    let by_the_old = join_all(plain.chain((0..10).map(|seed| play(Under::Ours, seed)))).await;
    assert!(by_the_old.iter().all(|&answers| answers > 0), "{by_the_old:?}");
}
