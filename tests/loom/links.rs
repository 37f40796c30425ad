//! The link between a stream's cut and the request whose handler tracked it.

use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use futures::StreamExt;
use loom::future::block_on;

use crate::manager::ShutdownManager;
use crate::registry::{Describe, Kind, Reason, Waiting};
use crate::scope::{Admission, Ticket};
use crate::stream::{Cut, Owner, Permit, Work, current};
use crate::support::*;
use crate::sync;

/// Stands for a request's record, and counts the closes that it hears of.
#[derive(Default)]
struct Request(AtomicUsize);

impl Owner for Request {
    fn on_close(self: Arc<Self>, _: Reason) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Describe for Request {
    fn describe(&self) -> Option<Waiting> {
        None
    }
}

fn admit(manager: &ShutdownManager) -> (Arc<Request>, Arc<Work>) {
    let (request, site) = (Arc::<Request>::default(), Location::caller());
    let ticket = Ticket::admit(manager.as_scope(), Admission::New, Kind::Permit, site).unwrap();
    let work = Work::owned(ticket, site, Arc::downgrade(&request) as Weak<dyn Owner>);
    (request, work)
}

fn finish(work: &Arc<Work>) {
    work.change(|holders| holders.has_owner = false);
}

#[test]
fn a_response_that_ends_because_its_feed_was_cut_finds_the_cut() {
    model_with_preemptions(2, || {
        let manager = ShutdownManager::close_immediately();
        let feeds = manager.scope("feeds").build();
        let (_request, work) = admit(&manager);
        let mut feed = current::enter(&work, || idle(&feeds));
        // A task forwards the feed, swallows its error, and closes the channel to the response.
        let is_channel_closed = Arc::new(sync::Mutex::new(false));
        let sender = is_channel_closed.clone();
        let forwarder = spawn(0, move || {
            block_on(feed.next());
            *sender.lock() = true;
        });
        let closer = beside(&feeds, ShutdownManager::force);
        if *is_channel_closed.lock() {
            assert!(matches!(work.with_cuts(|cuts| cuts.by_task.clone()), Some(Cut::Error(_))));
        }
        forwarder.join().unwrap();
        closer.join().unwrap();
        // The request itself carries on, and its handler was given no error.
        assert!(work.error().is_none() && work.with_cuts(|cuts| cuts.given_to_owner().is_none()));
        assert_eq!(work.with_cuts(|cuts| cuts.closed_and_held), 0);
        finish(&work);
    });
}

#[test]
fn a_request_hears_once_of_the_close_of_a_stream_that_nobody_polls() {
    model(|| {
        let (manager, feeds) =
            (ShutdownManager::close_immediately(), ShutdownManager::close_immediately());
        let (request, work) = admit(&manager);
        let closer = beside(&feeds, ShutdownManager::force);
        let feed = current::enter(&work, || idle(&feeds));
        closer.join().unwrap();
        // A stream that was refused instead is held by nobody.
        let held = feeds.active();
        assert_eq!(request.0.load(Ordering::SeqCst), held);
        assert_eq!(work.with_cuts(|cuts| cuts.closed_and_held), held);
        drop(feed);
        assert_eq!((work.with_cuts(|cuts| cuts.closed_and_held), feeds.active()), (0, 0));
        finish(&work);
    });
}

#[test]
fn a_stream_that_is_dropped_as_it_is_closed_is_not_left_as_held() {
    model(|| {
        let (manager, feeds) =
            (ShutdownManager::close_immediately(), ShutdownManager::close_immediately());
        let (_request, work) = admit(&manager);
        let feed = current::enter(&work, || idle(&feeds));
        let closer = beside(&feeds, ShutdownManager::force);
        drop(feed);
        closer.join().unwrap();
        assert_eq!((work.with_cuts(|cuts| cuts.closed_and_held), feeds.active()), (0, 0));
        finish(&work);
    });
}

#[test]
fn a_permit_that_outlives_its_request_shows_no_false_zero() {
    model(|| {
        let manager = ShutdownManager::with_grace_period(GRACE);
        let (_request, work) = admit(&manager);
        let permit = Permit::for_work(&work);
        let finisher = spawn(1, move || finish(&work));
        assert!(now(manager.shutdown()).is_none());
        finisher.join().unwrap();
        assert_eq!((manager.active(), permit.is_closed()), (1, false));
        drop(permit);
        assert!(now(manager.closed()).is_some());
    });
}
