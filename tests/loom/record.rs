//! A request's record: closes, cuts and deadlines that race the task that sends its response.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use loom::future::block_on;

use crate::http::format::Client;
use crate::http::record::{Record, Transport, Unwritten};
use crate::manager::ShutdownManager;
use crate::registry::{Kind, Reason};
use crate::schedule::driver;
use crate::scope::{Admission, Ticket};
use crate::stream::Permit;
use crate::support::*;
use crate::sync;

const FLUSH: Duration = Duration::from_secs(5);

/// It counts how often it is cut.
#[derive(Default)]
struct Connection(AtomicUsize);

impl Connection {
    fn cuts(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Transport for Connection {
    fn send_away(&self) {}
    fn hold_until_flushed(&self, _: Unwritten) {}
    fn finish_response(&self, _: Unwritten, _: bool) {}

    fn last_write(&self) -> Option<tokio::time::Instant> {
        None
    }

    fn cut(&self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

fn admit_with_permit(manager: &ShutdownManager) -> (Record, Arc<Connection>, Permit) {
    let (connection, site) = (Arc::<Connection>::default(), Location::caller());
    let ticket = Ticket::admit(manager.as_scope(), Admission::New, Kind::Permit, site).unwrap();
    let transport = Some(Arc::downgrade(&connection) as Weak<dyn Transport>);
    let (record, _marker, permit) =
        Record::new(ticket, site, Client::default(), Default::default(), transport);
    (record, connection, permit)
}

fn admit(manager: &ShutdownManager) -> (Record, Arc<Connection>) {
    let (record, connection, _) = admit_with_permit(manager);
    (record, connection)
}

fn admit_stream(manager: &ShutdownManager) -> (Record, Arc<Connection>) {
    let (record, connection) = admit(manager);
    record.treat_as_stream();
    record.send_head();
    (record, connection)
}

/// Waits as a body does. A notification that is lost shows as a deadlock.
fn wait_until(record: &Record, is_due: impl Fn() -> bool) {
    block_on(poll_fn(|cx| {
        loop {
            if record.take_notification() && is_due() {
                return Poll::Ready(());
            }
            record.register_sender(cx);
            if !record.was_notified() {
                return Poll::Pending;
            }
        }
    }));
}

#[test]
fn a_close_reaches_the_sender() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let (record, _) = admit_stream(&manager);
        let closer = beside(&manager, ShutdownManager::force);
        wait_until(&record, || record.error().is_some());
        closer.join().unwrap();
        assert_eq!(record.error().unwrap().reason(), Reason::Forced);
    });
}

#[test]
fn the_flush_timeout_starts_whether_the_close_or_the_stream_comes_first() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let (record, connection) = admit(&manager);
        let closer = beside(&manager, |manager| drop(manager.shutdown()));
        record.treat_as_stream();
        record.send_head();
        closer.join().unwrap();
        driver::fire_after(FLUSH);
        assert_eq!((record.is_overdue(), connection.cuts()), (true, 1));
    });
}

#[test]
fn an_answer_that_is_finished_as_it_is_closed_is_never_cut() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let (record, connection) = admit_stream(&manager);
        let closer = beside(&manager, |manager| drop(manager.shutdown()));
        record.finish_source(true);
        closer.join().unwrap();
        driver::fire_after(FLUSH);
        record.hand_over(true);
        drop(record);
        let counts = manager.report().counts();
        assert_eq!((connection.cuts(), counts.finished(), counts.closed()), (0, 1, 0));
    });
}

#[test]
fn a_deadline_reaches_the_sender() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let (record, connection) = admit_stream(&manager);
        manager.shutdown();
        let timer = spawn(1, || driver::fire_after(FLUSH));
        wait_until(&record, || record.is_overdue());
        timer.join().unwrap();
        assert_eq!(connection.cuts(), 1);
    });
}

#[test]
fn a_deadline_that_races_the_last_bytes_releases_the_request_once() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let (record, connection) = admit_stream(&manager);
        manager.shutdown();
        let timer = spawn(1, || driver::fire_after(FLUSH));
        record.end_with(&record.error().unwrap());
        let unwritten = record.unwritten();
        record.hand_over(true);
        drop(record);
        timer.join().unwrap();
        // The bytes are still unwritten, and no longer count.
        assert_eq!((manager.active(), connection.cuts()), (0, 1));
        drop(unwritten);
        assert_eq!(manager.report().counts().closed(), 1);
    });
}

#[test]
fn a_response_that_ends_because_its_feed_was_cut_finds_the_cut() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let feeds = manager.scope("feeds").build();
        let (record, _) = admit(&manager);
        let mut feed = record.enter(|| idle(&feeds));
        // A task forwards the feed, swallows its error, and closes the channel to the response.
        let is_channel_closed = Arc::new(sync::Mutex::new(false));
        let sender = is_channel_closed.clone();
        let forwarder = spawn(0, move || {
            block_on(feed.next());
            *sender.lock() = true;
        });
        let closer = beside(&feeds, ShutdownManager::force);
        if *is_channel_closed.lock() {
            assert!(record.cut_behind_stream().is_some());
        }
        forwarder.join().unwrap();
        closer.join().unwrap();
        // The request itself carries on, and its handler was given no error.
        assert!(record.error().is_none() && record.error_given_to_handler().is_none());
    });
}

#[test]
fn a_client_that_has_stalled_on_a_stream_that_nobody_polls_is_cut() {
    model_with_preemptions(2, || {
        let (manager, feeds) =
            (ShutdownManager::close_immediately(), ShutdownManager::close_immediately());
        let (record, connection) = admit_stream(&manager);
        let closer = beside(&feeds, ShutdownManager::force);
        let _feed = record.enter(|| idle(&feeds));
        closer.join().unwrap();
        driver::fire_after(FLUSH);
        // A stream that was refused instead is held by nobody.
        assert_eq!(connection.cuts(), feeds.active());
    });
}

#[test]
fn a_stream_that_is_dropped_as_it_is_closed_gets_no_client_cut() {
    model_with_preemptions(2, || {
        let (manager, feeds) =
            (ShutdownManager::close_immediately(), ShutdownManager::close_immediately());
        let (record, connection) = admit_stream(&manager);
        let feed = record.enter(|| idle(&feeds));
        let closer = beside(&feeds, ShutdownManager::force);
        drop(feed);
        closer.join().unwrap();
        driver::fire_after(FLUSH);
        assert_eq!((connection.cuts(), feeds.active()), (0, 0));
    });
}

#[test]
fn a_permit_that_outlives_its_request_shows_no_false_zero() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let (record, _, permit) = admit_with_permit(&manager);
        let finisher = spawn(1, move || drop(record));
        assert!(now(manager.shutdown()).is_none());
        finisher.join().unwrap();
        assert_eq!((manager.active(), permit.is_closed()), (1, false));
        drop(permit);
        assert!(now(manager.closed()).is_some());
    });
}
