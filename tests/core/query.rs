//! The layer for services that return streams.

use std::cell::Cell;
use std::future;
use std::task::{Context, Poll, Waker};

use futures::stream;
use stream_shutdown::query::QueryLayer;
use stream_shutdown::{BoxError, Reason, ShutdownInProgress, ShutdownManager};
use tower::{Layer, Service, service_fn};

use crate::support::{Step::*, *};

#[test]
fn a_query_counts_from_the_call_and_is_refused_before_its_handler() {
    let (manager, calls) = (ShutdownManager::close_immediately(), Cell::new(0));
    let (layer, line) = (QueryLayer::new(&manager), line!());
    let mut bus = layer.layer(service_fn(|query: u32| {
        calls.set(calls.get() + 1);
        future::ready(Ok::<_, ShutdownInProgress>(stream::repeat(query)))
    }));
    let response = bus.call(7);
    assert_eq!(manager.report().held()[0].location().line(), line);
    let mut stream = ready(response).unwrap();
    assert_eq!((stream.step(), manager.active()), (Item(7), 1));
    manager.shutdown();
    assert_eq!(stream.step(), CLOSED);
    assert_eq!((ready(bus.call(8)).unwrap_err().reason(), calls.get()), (Reason::Refused, 1));
}

#[tokio::test(start_paused = true)]
async fn kinds_of_query_take_different_scopes() {
    let manager = graceful(5);
    let scopes = [0, 5].map(|grace| manager.scope("kind").grace_period(secs(grace)).build());
    let handler = service_fn(|_| future::ready(Ok::<_, BoxError>(stream::pending())));
    let mut bus = QueryLayer::select(move |kind: &usize| scopes[*kind].clone()).layer(handler);
    let mut streams = [0, 1].map(|kind| ready(bus.call(kind)).unwrap());
    manager.shutdown();
    assert_eq!(streams.each_mut().map(|stream| stream.step()), [CLOSED, Waits]);
}

#[test]
fn a_handler_that_is_still_at_work_is_woken_and_abandoned() {
    let (manager, task) = (ShutdownManager::close_immediately(), Task::new());
    let handler = service_fn(|()| future::pending::<Result<Source, ShutdownInProgress>>());
    let mut response = QueryLayer::new(&manager).layer(handler).call(());
    assert!(poll_with(&mut response, &task.waker).is_pending());
    manager.shutdown();
    assert_eq!((task.wakes(), ready(&mut response).unwrap_err().reason()), (1, Reason::Closed));
    assert_eq!(manager.active(), 0);
}

#[derive(Debug)]
struct Busy;

impl Service<()> for Busy {
    type Response = Source;
    type Error = BoxError;
    type Future = future::Ready<Result<Source, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Pending
    }

    fn call(&mut self, (): ()) -> Self::Future {
        future::ready(Err("busy".into()))
    }
}

#[test]
fn the_services_backpressure_and_errors_pass_through() {
    let manager = ShutdownManager::close_immediately();
    let layer = QueryLayer::new(&manager);
    let mut bus = layer.layer(Busy);
    assert!(bus.poll_ready(&mut Context::from_waker(Waker::noop())).is_pending());
    let mut response = bus.call(());
    assert_eq!(
        format!("{layer:?} {bus:?} {response:?}"),
        "QueryLayer { .. } QueryService { inner: Busy, .. } ResponseFuture { .. }"
    );
    assert_eq!(ready(&mut response).unwrap_err().to_string(), "busy");
    assert_eq!(manager.active(), 0);
}

#[test]
fn a_fallible_layer_keeps_the_item_type() {
    let manager = ShutdownManager::close_immediately();
    let handler = service_fn(|()| {
        future::ready(Ok::<_, BoxError>(stream::repeat_with(|| Ok::<_, BoxError>(7))))
    });
    let bus = QueryLayer::new(&manager).fallible().layer(handler);
    let mut items = futures::executor::block_on_stream(ready(bus.clone().call(())).unwrap());
    assert_eq!(items.next().unwrap().unwrap(), 7);
    manager.shutdown();
    assert!(items.next().unwrap().unwrap_err().is::<ShutdownInProgress>());
}

#[test]
fn a_revocable_layer_drops_the_source_of_a_stalled_consumer() {
    let (manager, (source, feed)) = (ShutdownManager::close_immediately(), source());
    let mut source = Some(source);
    let handler =
        service_fn(|()| future::ready(Ok::<_, ShutdownInProgress>(source.take().unwrap())));
    let mut bus = QueryLayer::new(&manager).revocable().layer(handler);
    let mut stream = ready(bus.call(())).unwrap();
    feed.send(1);
    assert_eq!((stream.step(), manager.active()), (Item(1), 1));
    manager.shutdown();
    assert_eq!((feed.is_dropped(), manager.active()), (true, 0));
    assert_eq!([stream.step(), stream.step()], [CLOSED, End]);
    assert_eq!(ready(bus.call(())).unwrap_err().reason(), Reason::Refused);
}

#[test]
fn a_layer_is_fallible_and_revocable_in_either_order() {
    let manager = ShutdownManager::close_immediately();
    let handler = service_fn(|()| {
        let rows = stream::iter([Err("bad row".into()), Ok::<_, BoxError>(7), Ok(8)]);
        future::ready(Ok::<_, BoxError>(rows))
    });
    let layer = || QueryLayer::new(&manager);
    let mut both = [layer().fallible().revocable(), layer().revocable().fallible()].map(|layer| {
        futures::executor::block_on_stream(ready(layer.layer(handler).call(())).unwrap())
    });
    for items in &mut both {
        assert_eq!(items.next().unwrap().unwrap_err().to_string(), "bad row");
        assert_eq!(items.next().unwrap().unwrap(), 7);
    }
    manager.shutdown();
    assert_eq!(manager.active(), 0);
    for items in &mut both {
        assert!(items.next().unwrap().unwrap_err().is::<ShutdownInProgress>());
        assert!(items.next().is_none());
    }
}

#[test]
fn the_inner_service_can_be_reached() {
    let mut bus = QueryLayer::<()>::new(&ShutdownManager::close_immediately()).layer(1);
    *bus.get_mut() += 1;
    assert_eq!((*bus.get_ref(), bus.into_inner()), (2, 2));
}

#[test]
fn an_initial_result_passes_and_its_updates_are_tracked() {
    let manager = ShutdownManager::close_immediately();
    let handler = service_fn(|()| future::ready(Ok::<_, BoxError>(("balance", stream::repeat(7)))));
    let layer = QueryLayer::new(&manager).with_initial_result();
    let (initial, mut updates) = ready(layer.layer(handler).call(())).unwrap();
    let (_, _never_polled) = ready(layer.revocable().layer(handler).call(())).unwrap();
    assert_eq!((initial, updates.step(), manager.active()), ("balance", Item(7), 2));
    manager.shutdown();
    assert_eq!((updates.step(), manager.active()), (CLOSED, 0));
}
