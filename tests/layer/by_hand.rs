//! A stream that its handler has tracked counts beside its request, and keeps the ending that the handler chose.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::harness::*;

const MINE: &str = "data: mine\n\n";

type Events = BoxStream<'static, &'static str>;

fn respond<S>(layer: &ShutdownManager, request: Request<()>, handler: impl Fn() -> S) -> Reader
where
    S: Stream<Item = &'static str> + Send + 'static,
{
    let handler = service_fn(|_| {
        let frames = handler().map(|text| Ok::<_, BoxError>(Frame::data(Bytes::from(text))));
        let response = Response::builder().header("content-type", SSE);
        ready(Ok::<_, Infallible>(response.body(StreamBody::new(frames)).unwrap()))
    });
    let response = ShutdownLayer::new(layer).layer(handler).oneshot(request).now_or_never();
    Reader::new(response.unwrap().unwrap())
}

fn with_mine(scope: &ShutdownManager) -> Events {
    scope.track(stream::pending()).end_with(|_| MINE).boxed()
}

fn opened(layer: &ShutdownManager, handler: impl Fn() -> Events) -> Reader {
    let mut reader = respond(layer, get(), handler);
    reader.read();
    reader
}

#[tokio::test(start_paused = true)]
async fn forty_clients_get_the_handlers_ending_under_every_policy() {
    let builder = ShutdownManager::builder;
    for (builder, is_stopped) in [
        (builder(), true),
        (builder().grace_period(GRACE), true),
        (builder().spread(GRACE), true),
        (builder().max_lifetime(GRACE), false),
    ] {
        let streams = builder.flush_timeout(10 * GRACE).build();
        let mut readers = Vec::from_iter((0..40).map(|_| opened(&streams, || with_mine(&streams))));
        assert_eq!(streams.active(), 80);
        if is_stopped {
            assert_eq!(streams.shutdown().await.counts().closed(), 80);
        } else {
            sleep(2 * GRACE).await;
        }
        for reader in &mut readers {
            assert!(reader.was_woken() && reader.read().ended && reader.error.is_none());
            assert_eq!(reader.text(), MINE);
        }
        assert_eq!(streams.active(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn it_wins_whichever_scope_is_closed_first() {
    let root = immediate();
    let (route, sibling, unrelated) =
        (root.scope("route").build(), root.scope("other").build(), immediate());
    let below = route.scope("below").build();
    let mut readers =
        [&root, &sibling, &unrelated, &below].map(|it| opened(&route, || with_mine(it)));
    route.shutdown();
    for reader in &mut readers {
        assert_eq!((reader.read().ended, reader.text()), (true, MINE));
    }
    assert_eq!((root.active(), unrelated.active()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn it_wins_when_the_stream_is_refused_or_closed_before_its_first_poll() {
    let streams = manager(GRACE);
    let mut unpolled = respond(&streams, get(), || with_mine(&streams));
    streams.shutdown();
    streams.closed().await;
    assert_eq!(respond(&streams, get(), || with_mine(&streams)).read().text(), MINE);
    assert_eq!(streams.report().counts().refused(), 1);
    assert_eq!(unpolled.read().text(), MINE);
}

#[tokio::test(start_paused = true)]
async fn an_always_ready_stream_and_a_quiet_ending_are_found_too() {
    let streams = immediate();
    let flood = || streams.track(stream::repeat("data: x\n\n")).end_quietly();
    let mut reader = respond(&streams, request("POST", "/", &[]), flood);
    assert!(reader.read_one());
    assert_eq!(streams.shutdown().await.counts().closed(), 2);
    assert!(reader.read().ended && reader.error.is_none());
    assert_eq!(reader.text(), "data: x\n\n");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_error_does_not_make_a_cut_look_complete() {
    let streams = immediate();
    let events = || streams.track(stream::pending()).filter_map(|item| ready(item.ok())).boxed();
    let mut reader = opened(&streams, events);
    assert_eq!(streams.shutdown().await.counts().closed(), 2);
    assert_eq!(reader.read().names(), ["shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_goes_on_gets_the_layers_ending_a_second_later() {
    let streams = immediate();
    let mut reader = opened(&streams, || with_mine(&streams).chain(stream::pending()).boxed());
    streams.shutdown();
    assert_eq!((reader.read().ended, reader.text()), (false, MINE));
    sleep(Duration::from_millis(1001)).await;
    assert!(reader.was_woken());
    assert_eq!(reader.read().names(), ["", "shutdown"]);
    assert_eq!(counts(&streams), [0, 0, 2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn closing_an_inner_scope_alone_does_not_end_a_body_that_goes_on() {
    let streams = immediate();
    let scope = streams.scope("part").build();
    let mut reader = opened(&streams, || with_mine(&scope).chain(stream::pending()).boxed());
    scope.shutdown();
    reader.read();
    sleep(10 * GRACE).await;
    assert_eq!((reader.read().ended, scope.active(), streams.active()), (false, 0, 1));
    streams.shutdown();
    reader.read();
    sleep(GRACE / 5).await;
    assert_eq!(reader.read().names(), ["", "shutdown"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_what_follows_a_tracked_stream() {
    let streams = manager(GRACE);
    let mut reader = opened(&streams, || {
        let tokens = streams.track(stream::once(sleep(GRACE / 4)).map(|()| "data: a\n\n"));
        let done = stream::once(async { (sleep(GRACE / 4).await, "data: done\n\n").1 });
        tokens.map(Result::unwrap).chain(done).boxed()
    });
    let shutdown = streams.shutdown();
    for _ in 0..2 {
        sleep(GRACE / 4).await;
        reader.read();
    }
    assert_eq!((reader.ended, reader.text()), (true, "data: a\n\ndata: done\n\n"));
    assert_eq!(shutdown.await.elapsed(), GRACE / 2);
    assert_eq!(counts(&streams), [2, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_ending_of_a_side_stream_does_not_hide_a_later_cut() {
    // The feed is one that the handler has tracked, or one that it knows nothing of.
    for (is_known, later) in [(true, 0), (true, 1500), (false, 1500)] {
        let streams = immediate();
        let (sides, feeds) = (streams.scope("sides").build(), streams.scope("feeds").build());
        let mut reader = opened(&streams, || {
            let (sender, receiver) = futures::channel::mpsc::unbounded::<&str>();
            let track = {
                let feeds = feeds.clone();
                move || feeds.track(stream::pending::<()>())
            };
            let known = is_known.then(&track);
            tokio::spawn(async move {
                known.unwrap_or_else(track).next().await;
                drop(sender);
            });
            stream::select(receiver, sides.track(stream::pending()).end_quietly()).boxed()
        });
        sides.shutdown();
        assert!(!reader.read().ended);
        sleep(Duration::from_millis(later)).await;
        if is_known { &feeds } else { &streams }.shutdown();
        sleep(Duration::from_millis(1)).await;
        assert_eq!(reader.settle().await.names(), ["shutdown"], "{is_known} {later}");
    }
}
