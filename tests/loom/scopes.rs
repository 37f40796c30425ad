//! Orders that go down a tree, and counts that come up.

use std::panic::Location;

use futures::StreamExt;
use loom::future::block_on;

use crate::Stage;
use crate::manager::ShutdownManager;
use crate::registry::Kind;
use crate::registry::Reason;
use crate::scope::{Admission, Ticket};
use crate::support::*;

#[test]
fn whoever_sees_the_root_drain_is_refused_by_its_scopes() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let scope = manager.scope("a").build().scope("b").build();
        let _stream = idle(&scope);
        let stopper = beside(&manager, |manager| drop(manager.shutdown()));
        if manager.stage() == Stage::Draining {
            assert!(!scope.admit().unwrap_err().server_stays());
        }
        stopper.join().unwrap();
    });
}

#[test]
fn work_that_moves_between_scopes_shows_no_false_zero() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let scopes = [(); 2].map(|()| manager.scope("a").build());
        let mut work = idle(&scopes[1]);
        let mover = spawn(1, move || {
            for scope in [0, 1] {
                work = idle(&scopes[scope]);
            }
            work
        });
        assert!(now(manager.released()).is_none());
        assert_ne!(manager.active(), 0);
        drop(mover.join().unwrap());
    });
}

#[test]
fn a_release_in_a_grandchild_that_races_a_count_wakes_released() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let middle = manager.scope("a").build();
        let stream = idle(&middle.scope("b").build());
        let dropper = spawn(1, move || drop(stream));
        assert!(middle.active() <= 1);
        block_on(manager.released());
        dropper.join().unwrap();
    });
}

#[test]
fn a_scope_that_is_removed_as_a_report_is_taken_is_counted_once() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let streams = [(); 2].map(|()| idle(&manager.scope("a").build()));
        manager.shutdown();
        let dropper = spawn(1, move || drop(streams));
        assert_eq!(manager.report().counts().closed(), 2);
        dropper.join().unwrap();
    });
}

#[test]
fn a_scope_that_is_forced_as_streams_arrive_misses_none() {
    model(|| {
        let scope = ShutdownManager::close_immediately().scope("a").build();
        let tracker = beside(&scope, |scope| [idle(scope), idle(scope)]);
        scope.force();
        for mut stream in tracker.join().unwrap() {
            let reason = reason(now(stream.next()).expect("the stream was missed"));
            assert!(matches!(reason, Reason::Refused | Reason::Forced));
        }
    });
}

#[test]
fn a_handle_taken_from_a_ticket_keeps_its_scope_within_reach() {
    model(|| {
        let manager = ShutdownManager::close_immediately();
        let scope = manager.scope("a").build();
        let ticket =
            Ticket::admit(scope.as_scope(), Admission::New, Kind::Stream, Location::caller())
                .unwrap();
        let taker = spawn(1, move || ticket.scope().clone());
        drop(scope);
        let scope = taker.join().unwrap();
        let ticket =
            Ticket::admit(&scope, Admission::New, Kind::Stream, Location::caller()).unwrap();
        manager.force();
        assert!(ticket.is_closed());
    });
}

#[test]
fn work_that_starts_a_stream_in_an_empty_scope_as_the_root_empties_is_waited_for_or_refused() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let (scope, last) = (manager.scope("a").build(), idle(&manager));
        let mut shutdown = manager.shutdown();
        let starter = beside(&manager, move |root| {
            let admission = Admission::StartedBy(root.as_scope());
            Ticket::admit(scope.as_scope(), admission, Kind::Stream, Location::caller())
        });
        drop(last);
        let ticket = starter.join().unwrap();
        assert_eq!(now(&mut shutdown).is_some(), ticket.is_none());
        drop(ticket);
        assert_eq!(now(shutdown).unwrap().counts().open(), 0);
    });
}

#[test]
fn a_scope_that_is_seen_stopped_admits_nothing_more() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let (scope, last) = (manager.scope("a").build(), idle(&manager));
        manager.shutdown();
        let dropper = spawn(1, move || drop(last));
        let had_stopped = now(scope.closed()).is_some();
        let admission = Admission::StartedBy(manager.as_scope());
        let ticket = Ticket::admit(scope.as_scope(), admission, Kind::Stream, Location::caller());
        assert!(!(had_stopped && ticket.is_some()));
        dropper.join().unwrap();
    });
}

#[cfg(feature = "http")]
#[test]
fn a_task_that_work_spawns_as_the_stop_begins_is_never_missed() {
    use crate::scope::LateWork;

    model(|| {
        let manager = ShutdownManager::close_immediately();
        let (scope, site) = (manager.scope("a").build(), Location::caller());
        // With this open, the scope has no other reason to tell the tree of a change.
        let _stream = idle(&scope);
        let request = Ticket::admit(manager.as_scope(), Admission::New, Kind::Permit, site);
        let spawner = beside(&scope, move |scope| {
            let task = Ticket::for_task(scope.as_scope(), site);
            drop(request);
            task
        });
        manager.shutdown();
        assert_eq!(manager.as_scope().status().late_work, LateWork::UnderWay);
        drop(spawner.join().unwrap());
        assert!(matches!(manager.as_scope().status().late_work, LateWork::FlushingUntil(_)));
    });
}
