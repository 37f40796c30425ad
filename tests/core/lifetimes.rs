//! The maximum lifetime.

use std::time::Duration;

use stream_shutdown::{Reason, ShutdownManager};

use crate::support::{Step::*, *};

const EXPIRED: Step = Error(Reason::LifetimeReached);

fn mortal(seconds: u64) -> ShutdownManager {
    ShutdownManager::builder().max_lifetime(secs(seconds)).grace_period(secs(1000)).build()
}

#[tokio::test(start_paused = true)]
async fn streams_are_woken_and_closed_between_80_and_100_percent_of_it() {
    let manager = mortal(100);
    let (mut streams, task) = (many(&manager, 1000), Task::new());
    assert!(streams.iter_mut().all(|stream| stream.step_with(&task.waker) == Waits));
    pass(ms(79_999)).await;
    assert_eq!(task.wakes(), 0);
    pass(secs(10)).await;
    assert!((350..650).contains(&task.wakes()), "{}", task.wakes());
    pass(ms(10_001)).await;
    assert_eq!(task.wakes(), 1000);
    assert!(streams.iter_mut().all(|stream| stream.step() == EXPIRED));

    let mut later = idle(&manager);
    assert_eq!(later.step(), Waits);
    pass(secs(100)).await;
    assert_eq!(later.step(), EXPIRED);
}

#[tokio::test(start_paused = true)]
async fn a_younger_stream_may_expire_before_an_older_one() {
    let managers = Vec::from_iter((0..100).map(|_| mortal(100)));
    let mut older = Vec::from_iter(managers.iter().map(idle));
    settle().await;
    let mut younger = Vec::from_iter(managers.iter().map(idle));
    pass(secs(90)).await;
    // Each has an even chance of having expired by now.
    let mut pairs = older.iter_mut().zip(&mut younger);
    assert!(pairs.any(|(older, younger)| older.step() == Waits && younger.step() == EXPIRED));
}

#[tokio::test(start_paused = true)]
async fn a_stream_does_not_inherit_the_lifetime_of_its_slots_last_owner() {
    let manager = mortal(100);
    drop(idle(&manager));
    pass(secs(50)).await;
    let mut stream = idle(&manager);
    pass(secs(79)).await;
    assert_eq!(stream.step(), Waits);
}

#[tokio::test(start_paused = true)]
async fn scopes_inherit_it_or_turn_it_off_and_permits_have_none() {
    let manager = mortal(10);
    let permit = manager.admit().unwrap();
    let mut child = permit.track(futures::stream::pending());
    let mut heir = idle(&manager.scope("heir").build());
    let mut exempt = idle(&manager.scope("exempt").max_lifetime(Duration::MAX).build());
    pass(secs(10)).await;
    assert_eq!([child.step(), heir.step(), exempt.step()], [EXPIRED, EXPIRED, Waits]);
    assert!(!permit.is_closed());
}

#[tokio::test(start_paused = true)]
async fn the_last_expiry_ends_a_grace_period() {
    let manager = mortal(10);
    let _stream = idle(&manager);
    let report = manager.shutdown().await;
    assert!((secs(8)..=secs(10)).contains(&report.elapsed()));
    assert_eq!(counts(&report), [0, 0, 1, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn one_timer_serves_many_streams_and_closes_them_in_batches() {
    let manager = mortal(1);
    let runtime = tokio::runtime::Handle::current();
    // Each thread fills a shard of its own, and a batch covers all shards.
    let half = || (runtime.enter(), many(&manager, 1500)).1;
    let _streams = (half(), std::thread::scope(|it| it.spawn(half).join().unwrap()));
    let runtime = runtime.metrics();
    assert_eq!(runtime.num_alive_tasks(), 1);
    tokio::time::advance(secs(1)).await;
    while open(&manager) == 3000 {
        tokio::task::yield_now().await;
    }
    assert_eq!(open(&manager), 3000 - 1024);
    settle().await;
    assert_eq!((open(&manager), runtime.num_alive_tasks()), (0, 0));
}
