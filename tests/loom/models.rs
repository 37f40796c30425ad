//! Streams, permits and scopes against a stop.

use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake};

use futures::stream::{self, StreamExt};
use loom::future::block_on;

use crate::manager::ShutdownManager;
use crate::registry::Kind;
use crate::registry::Reason;
use crate::schedule::driver;
use crate::scope::{Admission, Ticket};
use crate::support::*;
use crate::{Stage, sync};

#[test]
fn a_track_that_races_a_shutdown_is_refused_or_closed() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let tracker = beside(&manager, idle);
        let report = now(manager.shutdown()).unwrap();
        let mut stream = tracker.join().unwrap();
        let reason = reason(now(stream.next()).expect("the stream was missed"));
        assert_eq!(report.counts().closed(), u64::from(reason == Reason::Closed));
        assert_eq!(manager.active(), 0);
    });
}

#[test]
fn a_first_poll_that_races_a_close_is_woken() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let mut stream = idle(&manager);
        let closer = beside(&manager, |manager| drop(manager.shutdown()));
        assert_eq!(reason(block_on(stream.next())), Reason::Closed);
        closer.join().unwrap();
    });
}

#[test]
fn a_first_poll_that_races_a_close_leaves_no_waker_behind() {
    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    model(|| {
        let (manager, task) = (ShutdownManager::close_immediately(), Arc::new(Task));
        let mut stream = idle(&manager);
        let closer = beside(&manager, ShutdownManager::force);
        let _ = stream.poll_next_unpin(&mut Context::from_waker(&task.clone().into()));
        closer.join().unwrap();
        assert_eq!(Arc::strong_count(&task), 1);
    });
}

#[test]
fn a_change_of_waker_that_races_a_close_is_woken() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let mut stream = idle(&manager);
        assert!(now(stream.next()).is_none());
        let closer = beside(&manager, ShutdownManager::force);
        assert_eq!(reason(block_on(stream.next())), Reason::Forced);
        closer.join().unwrap();
    });
}

#[test]
fn a_permit_that_waits_as_it_is_closed_is_woken() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let permit = manager.admit().unwrap();
        let closer = beside(&manager, ShutdownManager::force);
        assert_eq!(block_on(permit.closed()).reason(), Reason::Forced);
        closer.join().unwrap();
    });
}

#[test]
fn a_drop_that_races_a_close_is_counted_once() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let stream = idle(&manager);
        let shutdown = manager.shutdown();
        let dropper = spawn(1, move || drop(stream));
        driver::fire_after(GRACE);
        let counts = block_on(shutdown).counts();
        dropper.join().unwrap();
        assert_eq!((counts.dropped() + counts.closed(), manager.active()), (1, 0));
    });
}

#[test]
fn a_last_drop_that_races_the_start_of_a_grace_period_ends_it() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let stream = idle(&manager);
        let dropper = spawn(1, move || drop(stream));
        assert_eq!(block_on(manager.shutdown()).stage(), Stage::Stopped);
        dropper.join().unwrap();
    });
}

#[test]
fn releases_on_two_shards_wake_released() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let streams = (idle(&manager), beside(&manager, idle).join().unwrap());
        let dropper = spawn(1, move || drop(streams));
        block_on(manager.released());
        assert_eq!(manager.active(), 0);
        dropper.join().unwrap();
    });
}

#[test]
fn a_permit_that_hands_over_to_a_child_shows_no_false_zero() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        // The permit is in the shard that a count reads last, and its thread in the one read first.
        let permit = beside(&manager, |manager| manager.admit().unwrap()).join().unwrap();
        let heir = spawn(0, move || permit.track(stream::pending::<()>()));
        assert_ne!(manager.active(), 0);
        assert!(now(manager.released()).is_none());
        assert!(now(manager.shutdown()).is_none());
        drop(heir.join().unwrap());
        assert!(now(manager.closed()).is_some());
    });
}

#[test]
fn work_that_moves_between_shards_shows_no_false_zero() {
    // Three moves and five preemptions are what it takes to dodge two passes over the shards.
    model_with_preemptions(5, || {
        let manager = ShutdownManager::close_immediately();
        let (mut work, handle) = (beside(&manager, idle).join().unwrap(), manager.clone());
        let mover = spawn(0, move || {
            for shard in [0, 1, 0] {
                sync::use_shard(shard);
                work = idle(&handle);
            }
            work
        });
        assert!(now(manager.released()).is_none());
        drop(mover.join().unwrap());
    });
}

#[test]
fn a_child_that_races_its_permits_close_is_refused_or_closed() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let permit = manager.admit().unwrap();
        let parent = spawn(1, move || permit.track(stream::pending::<()>()));
        manager.force();
        let mut child = parent.join().unwrap();
        let reason = reason(now(child.next()).expect("the child was missed"));
        assert!(matches!(reason, Reason::Refused | Reason::Forced));
    });
}

#[test]
fn a_timer_that_races_a_resume_closes_nothing_admitted_after_it() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let mut old = idle(&manager);
        let drain = manager.drain();
        let timer = spawn(1, || driver::fire_after(GRACE));
        manager.resume().unwrap();
        let mut new = idle(&manager);
        timer.join().unwrap();
        assert!(now(new.next()).is_none());
        assert_eq!(manager.stage(), Stage::Running);
        assert_eq!(now(drain).unwrap().counts().closed(), u64::from(now(old.next()).is_some()));
    });
}

#[test]
fn a_scope_made_as_its_parent_shuts_down_is_not_missed() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let maker = beside(&manager, |manager| {
            let scope = manager.scope("scope").build();
            (idle(&scope), scope)
        });
        let report = now(manager.shutdown()).unwrap();
        let (mut stream, scope) = maker.join().unwrap();
        let reason = reason(now(stream.next()).expect("the stream was missed"));
        assert_eq!(report.counts().closed(), u64::from(reason == Reason::Closed));
        assert_eq!(scope.stage(), Stage::Stopped);
    });
}

#[test]
fn a_scope_whose_last_handle_and_last_stream_go_at_once_is_freed() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        // A new name would be kept as a metric label.
        let scope = manager.scope("root").build();
        let (stream, name) = (idle(&scope), Arc::downgrade(&scope.as_scope().policy().name));
        let dropper = spawn(1, move || drop(stream));
        drop(scope);
        dropper.join().unwrap();
        assert_eq!(name.strong_count(), 0);
    });
}

#[test]
fn a_revocation_that_races_a_poll_loses_no_item_and_drops_the_source() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let yielded = Arc::new(AtomicUsize::new(0));
        let counter = yielded.clone();
        let source =
            stream::iter([()]).inspect(move |()| _ = counter.fetch_add(1, Ordering::SeqCst));
        let stream = manager.track_revocable(source.chain(stream::pending()));
        let closer = beside(&manager, ShutdownManager::force);
        let mut items = block_on(stream.collect::<Vec<_>>());
        closer.join().unwrap();
        assert_eq!(reason(items.pop()), Reason::Forced);
        assert!(items.iter().all(Result::is_ok));
        assert_eq!(items.len(), yielded.load(Ordering::SeqCst));
        assert_eq!(manager.active(), 0);
    });
}

#[test]
fn a_revocation_that_races_the_last_poll_releases_the_stream() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let closer = beside(&manager, ShutdownManager::force);
        let mut stream = manager.track_revocable(stream::repeat(()));
        let _ = now(stream.next());
        closer.join().unwrap();
        assert_eq!(manager.active(), 0);
    });
}
