//! Pacing, lifetimes, and latecomers against the end of admission.

use std::panic::Location;
use std::time::Duration;

use futures::StreamExt;
use loom::future::block_on;

use crate::Stage;
use crate::manager::ShutdownManager;
use crate::registry::Reason;
use crate::registry::{Kind, Outcome};
use crate::schedule::driver;
use crate::scope::{Admission, Ticket};
use crate::support::*;

/// One stream's worth at the slowest pace.
const STEP: Duration = Duration::from_millis(5);

fn late(manager: &ShutdownManager) -> Ticket {
    let (scope, site) = (manager.as_scope(), Location::caller());
    Ticket::admit(scope, Admission::StartedBy(scope), Kind::Permit, site)
        .unwrap_or_else(|| Ticket::refused(scope, site))
}

#[test]
fn a_paced_close_that_races_a_drop_counts_each_stream_once_and_ends() {
    model(|| {
        let manager = ShutdownManager::builder().spread(GRACE).build();
        let [_first, second, mut third] = [(); 3].map(|()| idle(&manager));
        let shutdown = manager.shutdown();
        assert_eq!(manager.report().counts().open(), 2);
        let dropper = spawn(1, move || drop(second));
        driver::fire_after(STEP);
        dropper.join().unwrap();
        driver::fire_after(STEP);
        let counts = now(shutdown).expect("the pace lost a stream").counts();
        assert_eq!((counts.closed() + counts.dropped(), counts.open()), (3, 0));
        assert_eq!(reason(now(third.next()).unwrap()), Reason::Closed);
    });
}

#[test]
fn a_scope_that_is_removed_as_its_turn_comes_does_not_stop_the_pace() {
    model(|| {
        let manager = ShutdownManager::builder().spread(GRACE).build();
        let [_first, leaving, _last] = [(); 3].map(|()| idle(&manager.scope("a").build()));
        let shutdown = manager.shutdown();
        driver::fire_after(Duration::ZERO);
        let dropper = spawn(1, move || drop(leaving));
        driver::fire_after(STEP);
        dropper.join().unwrap();
        driver::fire_after(STEP);
        let counts = block_on(shutdown).counts();
        assert_eq!(counts.closed() + counts.dropped(), 3);
    });
}

#[test]
fn a_lifetime_that_ends_during_a_first_poll_wakes_it() {
    model(|| {
        let manager = ShutdownManager::builder().max_lifetime(GRACE).build();
        let mut stream = idle(&manager);
        let timer = spawn(1, || driver::fire_after(GRACE));
        assert_eq!(reason(block_on(stream.next())), Reason::LifetimeReached);
        timer.join().unwrap();
    });
}

#[test]
fn a_stream_admitted_as_the_timer_ends_still_has_a_lifetime() {
    model(|| {
        let manager = ShutdownManager::builder().max_lifetime(GRACE).build();
        let _older = idle(&manager);
        let timer = spawn(1, || driver::fire_after(GRACE));
        let mut stream = idle(&manager);
        timer.join().unwrap();
        driver::fire_after(GRACE);
        assert_eq!(reason(now(stream.next()).expect("it has no timer")), Reason::LifetimeReached);
    });
}

#[test]
fn a_lifetime_that_ends_as_a_grace_period_begins_ends_it() {
    model(|| {
        let builder = ShutdownManager::builder().max_lifetime(GRACE).grace_period(Duration::MAX);
        let manager = builder.build();
        let _stream = idle(&manager);
        let timer = spawn(1, || driver::fire_after(GRACE));
        assert_eq!(block_on(manager.shutdown()).stage(), Stage::Stopped);
        timer.join().unwrap();
    });
}

#[test]
fn a_latecomer_that_races_the_deadline_is_closed() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let _stream = idle(&manager);
        let shutdown = manager.shutdown();
        let latecomer = beside(&manager, late);
        driver::fire_after(GRACE);
        assert_eq!(now(shutdown).unwrap().counts().open(), 0);
        assert!(latecomer.join().unwrap().is_closed());
    });
}

#[test]
fn a_latecomer_that_races_the_last_drop_is_waited_for_or_closed() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let stream = idle(&manager);
        let mut shutdown = manager.shutdown();
        let latecomer = beside(&manager, late);
        drop(stream);
        let ticket = latecomer.join().unwrap();
        assert_eq!(now(&mut shutdown).is_some(), ticket.is_closed());
        drop(ticket);
        assert_eq!(now(shutdown).unwrap().counts().open(), 0);
    });
}

#[test]
fn closing_one_ticket_as_it_parks_wakes_it_and_ends_the_grace_period() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let ticket = std::sync::Arc::new(late(&manager));
        let (shutdown, same) = (manager.shutdown(), ticket.clone());
        let closer = spawn(1, move || same.end(Outcome::Closed(Reason::Forced)));
        block_on(std::future::poll_fn(|cx| ticket.park(cx.waker().clone(), None)));
        closer.join().unwrap();
        assert_eq!(ticket.error().unwrap().reason(), Reason::Forced);
        assert_eq!(now(shutdown).unwrap().counts().closed(), 1);
    });
}
