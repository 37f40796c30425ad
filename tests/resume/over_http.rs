//! What our servers do to hyper's and reqwest's clients, and that each of them comes back.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use futures::{Stream, StreamExt, TryStreamExt, future};
use http::{StatusCode, Version};
use http_body_util::BodyExt;
use sse_stream::SseStream;
use stream_shutdown::{BoxError, ShutdownInProgress, ShutdownManager, client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::client::{listen, soon};
use crate::endpoints::{Address, Sender, VERSIONS, request};
use crate::recipe;
use crate::script::*;

fn id(event: sse_stream::Sse) -> u64 {
    event.id.unwrap().parse().unwrap()
}

/// Takes a subscriber through a drain with refusals, a restart with nothing listening in between,
/// and a forced stop. It must see every event once, and no error.
async fn follow(address: &Address, ids: impl Stream<Item = Result<u64, BoxError>>) {
    let (seen, mut last_seen) = watch::channel(0);
    let subscriber = ids.for_each(|id| {
        seen.send_modify(|last| assert_eq!(id.unwrap(), std::mem::replace(last, *last + 1) + 1));
        future::ready(())
    });
    let mut until_seen = async |id| drop(soon(last_seen.wait_for(|last| *last >= id)).await);
    let manager = || ShutdownManager::builder().retry_after(millis(10)..=millis(10)).build();

    let deploy = async {
        let streams = manager();
        let server = address.serve(&streams);
        until_seen(2).await;
        streams.drain().await;
        while streams.report().counts().refused() == 0 {
            sleep(millis(10)).await;
        }
        streams.resume().unwrap();
        until_seen(4).await;
        streams.shutdown();
        server.await;

        sleep(millis(500)).await;
        let streams = manager();
        let server = address.serve(&streams);
        until_seen(6).await;
        streams.force();
        server.await;

        let _server = address.serve(&manager());
        until_seen(8).await;
    };
    tokio::select! {
        () = soon(deploy) => {}
        () = subscriber => panic!("an endless stream looked complete"),
    }
}

/// A GET is refused with a broken body, and a POST with 503.
async fn follow_with_hyper(address: &Address, method: &str, version: Version) {
    let open = |after, _| async move {
        let mut sender = Sender::over(address.connect().await?, version).await?;
        let response = sender.send(request(method, version, after)).await?;
        if let Some(refusal) = ShutdownInProgress::from_headers(response.headers()) {
            return Err(refusal.into());
        }
        Ok(SseStream::new(response.into_body()).map_ok(id))
    };
    let ids = client::resume(0, open, |after, id| *after = *id);
    follow(address, ids.max_wait(millis(200)).max_retries(1000)).await;
}

#[tokio::test]
async fn hyper_sees_every_event_once_across_a_drain_a_restart_and_a_forced_stop() {
    let mut runs = Vec::new();
    for (method, version) in VERSIONS.into_iter().flat_map(|it| [("GET", it), ("POST", it)]) {
        for address in Address::all() {
            runs.push(async move { follow_with_hyper(&address, method, version).await });
        }
    }
    future::join_all(runs).await;
}

#[tokio::test]
async fn a_body_that_is_broken_by_a_reset_is_resumed() {
    follow_with_hyper(&Address::tcp(), "GET", Version::HTTP_10).await;
}

/// The recipe with no `User-Agent`, which is sent a broken body in place of the `shutdown` event.
fn plain_events<'a>(
    http: &'a reqwest::Client,
    url: &'a str,
) -> client::Resuming<'a, String, sse_stream::Sse> {
    let open = move |last_id: String, _| async move {
        let request = http.get(url).header("accept", "text/event-stream");
        let request = request.header("cache-control", "no-cache").header("last-event-id", last_id);
        Ok(SseStream::from_bytes_stream(request.send().await?.bytes_stream()))
    };
    client::resume("0".to_owned(), open, |last_id, event| *last_id = event.id.clone().unwrap())
}

/// Runs `check` with the recipe and with `plain_events`, on each transport.
async fn with_each_reqwest_client(
    path: &str,
    check: impl AsyncFn(&Address, client::Resuming<'_, String, sse_stream::Sse>),
) {
    let (check, mut runs) = (&check, Vec::new());
    for (is_recipe, version) in VERSIONS.into_iter().flat_map(|it| [(true, it), (false, it)]) {
        for address in Address::all() {
            runs.push(async move {
                let (http, url) = address.reqwest(version);
                let url = url + path;
                let subscribe = if is_recipe { recipe::events } else { plain_events };
                // Without the recipe's own `retry_if`, to show that no ending of ours needs it.
                check(&address, subscribe(&http, &url).retry_if(|_| false)).await;
            });
        }
    }
    future::join_all(runs).await;
}

#[tokio::test]
async fn reqwest_sees_every_event_once_across_a_drain_a_restart_and_a_forced_stop() {
    with_each_reqwest_client("/", async |address, events| {
        follow(address, events.max_wait(millis(200)).max_retries(1000).map_ok(id)).await;
    })
    .await;
}

#[tokio::test]
async fn reqwest_waits_out_a_drain_with_more_refusals_than_it_has_retries() {
    with_each_reqwest_client("/later", async |address, events| {
        let streams = ShutdownManager::close_immediately();
        let _server = address.serve(&streams);
        let mut ids = events.max_wait(millis(100)).max_retries(3).map_ok(id);
        assert_eq!(soon(ids.by_ref().take(2).count()).await, 2);
        let long_drain = async {
            streams.drain().await;
            while streams.report().counts().refused() < 8 {
                sleep(millis(10)).await;
            }
            streams.resume().unwrap();
            Ok(())
        };
        let reading = ids.take(2).try_collect::<Vec<_>>();
        let (ids, ()) = soon(future::try_join(reading, long_drain)).await.unwrap();
        assert_eq!(ids, [3, 4]);
    })
    .await;
}

#[tokio::test]
async fn the_recipe_waits_for_the_servers_hint() {
    let address = Address::tcp();
    let streams = ShutdownManager::builder().retry_after(millis(1500)..=millis(1500)).build();
    let _server = address.serve(&streams);
    let (http, url) = address.reqwest(Version::HTTP_11);
    let mut ids = recipe::events(&http, &url).map_ok(id);
    assert_eq!(soon(ids.by_ref().take(2).count()).await, 2);
    let began = Instant::now();
    streams.drain().await;
    streams.resume().unwrap();
    assert_eq!(soon(ids.try_next()).await.unwrap(), Some(3));
    assert!(began.elapsed() >= millis(1500));
}

#[tokio::test]
async fn the_recipe_retries_a_proxys_error_page_and_no_other_status() {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let status =
        async || StatusCode::from_u16([502, 503, 504, 404][REQUESTS.fetch_add(1, SeqCst)]).unwrap();
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, Router::new().fallback(status)).into_future());
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut events = recipe::events(&http, &url).max_wait(millis(10));
    let error = soon(events.try_next()).await.unwrap_err().downcast::<reqwest::Error>().unwrap();
    assert_eq!(error.status(), Some(StatusCode::NOT_FOUND));
}

#[test]
fn the_manual_has_the_recipe_that_is_tested() {
    let (_heading, recipe) = include_str!("recipe.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../docs/resuming.md").contains(recipe));
}

/// With no parser in between, which would end at the first error, hyper repeats it for ever.
#[tokio::test]
async fn a_bare_http2_body_that_is_broken_is_resumed() {
    let (address, streams) = (Address::tcp(), ShutdownManager::close_immediately());
    let _server = address.serve(&streams);
    let address = &address;
    let open = |(), _| async move {
        let mut sender = Sender::over(address.connect().await?, Version::HTTP_2).await?;
        Ok(sender.send(request("GET", Version::HTTP_2, 0)).await?.into_body().into_data_stream())
    };
    let mut chunks = client::resume((), open, |(), _| {});
    let mut read_up_to = async |text: &str| {
        while !str::from_utf8(&soon(chunks.try_next()).await.unwrap().unwrap())
            .unwrap()
            .contains(text)
        {}
    };
    read_up_to("id: 2").await;
    streams.drain().await;
    read_up_to(": shutdown").await;
    streams.resume().unwrap();
    read_up_to("id: 1").await;
    assert_eq!(streams.active(), 1);
}
