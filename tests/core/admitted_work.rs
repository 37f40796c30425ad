//! What admitted work starts is admitted.

use std::pin::pin;

use futures::stream;
use stream_shutdown::{Permit, Reason, ShutdownManager, Stage};

use crate::support::Step::*;
use crate::support::*;

fn under<T>(permit: &Permit, code: impl FnOnce() -> T) -> T {
    ready(permit.clone().run(async { code() }))
}

#[tokio::test(start_paused = true)]
async fn it_is_admitted_in_any_scope_until_that_scope_begins_to_close() {
    let manager = graceful(10);
    let [queries, feeds] = [5, 0].map(|grace| manager.scope("a").grace_period(secs(grace)).build());
    let permit = manager.admit().unwrap();
    manager.shutdown();
    pass(secs(4)).await;

    let born_late = manager.scope("late").build();
    let mut streams = under(&permit, || [&manager, &queries, &born_late, &feeds].map(idle));
    assert_eq!(streams.each_mut().map(|it| it.step()), [Waits, Waits, Waits, REFUSED]);
    assert_eq!((queries.stage(), queries.time_left()), (Stage::Draining, Some(secs(1))));
    assert_eq!(idle(&queries).step(), REFUSED, "nothing is current any more");

    pass(secs(1)).await;
    assert_eq!((streams[1].step(), under(&permit, || idle(&queries)).step()), (CLOSED, REFUSED));
    drop(permit);
    let report = manager.closed().await;
    assert_eq!((report.elapsed(), counts(&report)), (secs(10), [1, 0, 3, 3, 2]));
}

#[tokio::test(start_paused = true)]
async fn every_way_in_is_open_to_it() {
    let manager = graceful(10);
    let permit = manager.admit().unwrap();
    manager.drain();
    let open = |()| async { Ok::<_, std::io::Error>(stream::pending::<u32>()) };
    let (child, mut revocable, activation) = under(&permit, || {
        (manager.admit(), manager.track_revocable(stream::repeat(1)), manager.activate((), open))
    });
    assert!(child.is_ok() && activation.await.is_ok());
    assert_eq!(revocable.step(), Item(1));
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_was_stopped_on_its_own_admits_only_its_own_work() {
    let manager = graceful(10);
    let scope = manager.scope("tenant").build();
    let (below, outsider, insider) =
        (scope.scope("below").build(), manager.admit().unwrap(), scope.admit().unwrap());
    scope.drain();
    for _before_and_after_the_root_stops in 0..2 {
        for scope in [&scope, &below] {
            assert_eq!(under(&outsider, || idle(scope)).step(), REFUSED);
            assert_eq!(under(&insider, || idle(scope)).step(), Waits);
        }
        manager.shutdown();
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_of_another_manager_admits_nothing_and_hides_no_permit_around_it() {
    let (manager, other) = (graceful(10), graceful(10));
    let (own, foreign) = (manager.admit().unwrap(), other.admit().unwrap());
    manager.shutdown();
    assert_eq!(under(&foreign, || idle(&manager)).step(), REFUSED);
    assert_eq!(under(&own, || under(&foreign, || idle(&manager))).step(), Waits);
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_is_complete_stays_so_although_its_grace_period_is_not_over() {
    let manager = graceful(10);
    let permit = manager.scope("feeds").grace_period(secs(0)).build().admit().unwrap();
    assert_eq!(manager.shutdown().await.elapsed(), secs(0));
    assert_eq!(under(&permit, || manager.admit()).unwrap_err().reason(), Reason::Refused);
    assert_eq!(manager.stage(), Stage::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_current_only_while_its_future_is_polled_and_is_given_back_after_it() {
    let manager = graceful(10);
    let work = async { (tokio::time::sleep(secs(1)).await, manager.admit().is_ok()).1 };
    let mut running = pin!(manager.admit().unwrap().run(work));
    let shutdown = manager.shutdown();
    assert!(poll(&mut running).is_pending() && manager.admit().is_err());
    assert!(running.await);
    assert_eq!(shutdown.await.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_panic_leaves_no_permit_current() {
    let manager = graceful(10);
    let permit = manager.admit().unwrap();
    manager.shutdown();
    assert!(std::panic::catch_unwind(|| under(&permit, || panic!("a bad future"))).is_err());
    assert!(manager.admit().is_err());
}

#[tokio::test(start_paused = true)]
async fn any_future_can_trigger_the_shutdown() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let manager = ShutdownManager::close_immediately();
    manager.shutdown_on(tokio::time::sleep(secs(3))).unwrap();
    manager.shutdown_on(std::future::pending::<()>()).unwrap();
    manager.drain();
    pass(ms(2999)).await;
    assert_eq!(manager.stage(), Stage::Drained);
    pass(ms(1)).await;
    assert_eq!((manager.stage(), tasks()), (Stage::Stopped, 0));
}

#[test]
fn a_trigger_outside_a_runtime_is_an_error() {
    assert!(ShutdownManager::close_immediately().shutdown_on(async {}).is_err());
}

#[tokio::test(start_paused = true)]
async fn once_a_scope_is_released_in_a_shutdown_it_admits_nothing_more() {
    for grace in [0, 5] {
        let manager = graceful(10);
        let queries = manager.scope("queries").grace_period(secs(grace)).build();
        let permit = manager.admit().unwrap();
        manager.shutdown();
        queries.closed().await;
        queries.released().await;
        assert_eq!(under(&permit, || idle(&queries)).step(), REFUSED, "{grace}");
        assert!(under(&permit, || queries.admit()).is_err());
        assert_eq!(under(&permit, || idle(&manager)).step(), Waits, "its parent still drains");
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_scope_under_a_draining_root_admits_until_it_has_stopped_and_never_after() {
    for (own_grace, stops_at) in [(4, 4), (10, 6)] {
        let manager = graceful(10);
        let scope = manager.scope("empty").grace_period(secs(own_grace)).build();
        let mut permit = Some(manager.admit().unwrap());
        manager.shutdown();
        for second in 0..8 {
            permit.take_if(|_| second == 6);
            let has_stopped = second >= stops_at;
            assert_eq!(poll(&mut scope.closed()).is_ready(), has_stopped);
            assert_eq!(poll(&mut Box::pin(scope.released())).is_ready(), has_stopped);
            if let Some(permit) = permit.clone() {
                assert_eq!(permit.run(async { scope.admit() }).await.is_err(), has_stopped);
            }
            pass(secs(1)).await;
        }
    }
}
