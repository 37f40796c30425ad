//! A library that keeps a request's parts holds nothing. A handler that takes the permit does.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use futures::FutureExt;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::Empty;
use stream_shutdown::http::ShutdownLayer;
use stream_shutdown::{Permit, ShutdownManager};
use tower::{Layer, ServiceExt, service_fn};

use crate::harness::*;

/// What the handler keeps of a request that is then answered.
fn keep<T>(streams: &ShutdownManager, take: impl Fn(Parts) -> T) -> T {
    let mut kept = None;
    let handler = service_fn(|request: Request<()>| {
        kept = Some(take(request.into_parts().0));
        ready(Ok::<_, Infallible>(Response::new(Empty::new())))
    });
    drop(ShutdownLayer::new(streams).layer(handler).oneshot(get()).now_or_never());
    kept.unwrap()
}

async fn active(streams: &ShutdownManager) -> usize {
    tokio::time::sleep(Duration::from_millis(50)).await;
    streams.active()
}

fn permit(parts: &Parts) -> &Permit {
    parts.extensions.get().unwrap()
}

#[tokio::test(start_paused = true)]
async fn parts_that_are_kept_or_cloned_do_not_hold_a_shutdown() {
    let streams = manager(GRACE);
    let kept = keep(&streams, |parts| [parts.clone(), parts]);
    assert_eq!(active(&streams).await, 0);
    let _cloned_later = kept.clone();
    assert_eq!(active(&streams).await, 0);
    assert_eq!(streams.shutdown().await.elapsed(), Duration::ZERO);
    assert!(permit(&kept[0]).is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_is_cloned_or_removed_holds_until_it_is_dropped() {
    let streams = manager(GRACE);
    let removed = keep(&streams, |mut parts| parts.extensions.remove::<Permit>().unwrap());
    let (cloned, parts) = keep(&streams, |parts| (permit(&parts).clone(), parts));
    assert_eq!(active(&streams).await, 2);
    drop((parts.clone(), removed));
    assert_eq!(active(&streams).await, 1);
    drop(cloned);
    assert_eq!(active(&streams).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_is_taken_from_kept_parts_later_holds_again() {
    let streams = manager(GRACE);
    let parts = keep(&streams, |parts| parts);
    assert_eq!(active(&streams).await, 0);
    let taken = permit(&parts).clone();
    assert_eq!(streams.shutdown().await.elapsed(), GRACE);
    assert!(taken.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_removed_permit_that_runs_a_task_holds_even_if_the_task_has_the_parts() {
    let streams = manager(GRACE);
    keep(&streams, |mut parts| {
        let permit = parts.extensions.remove::<Permit>().unwrap();
        tokio::spawn(permit.run(async move {
            tokio::time::sleep(GRACE / 2).await;
            drop(parts);
        }))
    });
    assert_eq!(streams.shutdown().await.elapsed(), GRACE / 2);
}
