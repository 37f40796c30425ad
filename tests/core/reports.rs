//! The report, final and live.

use std::panic::Location;
use std::thread;

use futures::stream;
use stream_shutdown::{BoxError, ShutdownManager, Stage};

use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn counts_run_from_the_start_of_draining_and_add_up() {
    let manager = graceful(10);
    let empty = |count| (0..count).map(|_| manager.track(stream::empty::<u32>()));
    assert!(empty(9).all(|mut stream| stream.step() == End));
    drop(many(&manager, 9));
    let (finishing, dropping) = (empty(2).collect::<Vec<_>>(), many(&manager, 3));
    let staying = many(&manager, 4);
    let live = manager.report();
    assert_eq!((live.stage(), live.elapsed(), live.forced()), (Stage::Running, secs(0), false));
    assert_eq!((counts(&live), live.counts().open()), ([0, 0, 0, 0, 9], 9));

    let shutdown = manager.shutdown();
    assert!(finishing.into_iter().all(|mut stream| stream.step() == End));
    drop((dropping, many(&manager, 5)));
    pass(ms(1500)).await;
    let live = manager.report();
    assert_eq!(
        live.to_string(),
        format!(
            "draining after 1.500s: 4 open, 2 finished, 3 dropped, 0 closed, 5 refused, \
             4 still held (oldest: {})",
            live.held()[0]
        )
    );
    let report = shutdown.await;
    assert_eq!((counts(&report), report.counts().open()), ([2, 3, 4, 5, 4], 0));
    assert_eq!((report.connections_cut(), report.counts().failed_hooks()), (0, 0));
    assert_eq!(
        format!("{:?}", report.counts()),
        "Counts { open: 0, held: 4, finished: 2, dropped: 3, closed: 4, refused: 5, failed_hooks: 0 }"
    );

    drop(staying);
    pass(secs(5)).await;
    assert_eq!(
        manager.report().to_string(),
        "stopped after 10.000s: 2 finished, 3 dropped, 4 closed, 5 refused, 0 still held"
    );
}

#[tokio::test(start_paused = true)]
async fn a_forced_report_says_so() {
    let manager = graceful(10);
    manager.force();
    assert_eq!(
        manager.report().to_string(),
        "stopped by force after 0.000s: 0 finished, 0 dropped, 0 closed, 0 refused, 0 still held"
    );
}

#[test]
fn every_way_in_is_listed_under_its_callers_line() {
    let manager = ShutdownManager::close_immediately();
    let fallible = stream::pending::<Result<u32, BoxError>>;
    let open = |()| async { Ok::<_, BoxError>(stream::pending::<u32>()) };
    let first = line!() + 1;
    let permit = manager.admit().unwrap();
    let _a = manager.track(fallible());
    let _b = manager.track_fallible(fallible());
    let _c = manager.track_revocable(fallible());
    let _d = manager.activate((), open);
    let _e = permit.track(fallible());
    let _f = permit.track_fallible(fallible());
    let _g = permit.admit();
    let report = manager.report();
    let mut places: Vec<_> =
        report.held().iter().map(|held| (held.location().file(), held.location().line())).collect();
    places.sort();
    assert_eq!(places, Vec::from_iter((first..first + 8).map(|line| (file!(), line))));
}

#[test]
fn held_streams_are_grouped_by_scope_and_place_with_the_oldest_first() {
    #[track_caller]
    fn here(manager: &ShutdownManager) -> (Idle, &'static Location<'static>) {
        (idle(manager), Location::caller())
    }
    let manager = ShutdownManager::close_immediately();
    let scope = manager.scope("z\n").build();
    let in_scope = || here(&scope);
    let (_oldest, location) = in_scope();
    // Ages are read from the real clock.
    thread::sleep(ms(100));
    let _younger = (in_scope(), idle(&scope), in_scope(), many(&manager, 2));
    drop(idle(&manager));

    let report = manager.report();
    let [oldest, others @ ..] = report.held() else { panic!("nothing is held") };
    assert_eq!((oldest.scope(), oldest.location(), oldest.count()), ("z\n", location, 3));
    assert!((ms(50)..PATIENCE).contains(&oldest.age()));
    assert!(others.iter().all(|held| held.age() < oldest.age()));
    let mut others: Vec<_> = others.iter().map(|held| (held.scope(), held.count())).collect();
    others.sort();
    assert_eq!(others, [("root", 2), ("z\n", 1)]);
    let age = oldest.age().as_secs_f64();
    assert_eq!(
        oldest.to_string(),
        format!(r#"3 from {location} in scope "z\n", up to {age:.1}s old"#)
    );
}

#[test]
fn an_age_counts_whole_seconds_too() {
    let manager = ShutdownManager::close_immediately();
    let _held = idle(&manager);
    // Ages are read from the real clock.
    thread::sleep(ms(1100));
    assert!((ms(1050)..PATIENCE).contains(&manager.report().held()[0].age()));
}

#[test]
fn at_most_16_places_are_listed() {
    let manager = ShutdownManager::close_immediately();
    let _streams: Vec<_> = (0..20).map(|n| idle(&manager.scope(n.to_string()).build())).collect();
    let report = manager.report();
    assert_eq!((report.held().len(), report.counts().held()), (16, 20));
}

#[test]
fn at_most_65536_streams_of_a_scope_are_looked_at() {
    let manager = ShutdownManager::close_immediately();
    // Each thread fills a shard of its own.
    let on_a_thread =
        || std::thread::scope(|it| it.spawn(|| many(&manager, 35_000)).join().unwrap());
    let _streams = (on_a_thread(), on_a_thread(), many(&manager.scope("a").build(), 40_000));
    let report = manager.report();
    let listed: u64 = report.held().iter().map(|held| held.count()).sum();
    assert_eq!((listed, report.counts().held()), (65_536 + 40_000, 110_000));
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_nobody_waited_for_has_the_report_of_the_moment_it_stopped() {
    let manager = graceful(5);
    let scope = manager.scope("a").build();
    let (below, beside) = (scope.scope("b").build(), manager.scope("c").build());
    let streams = (many(&scope, 2), idle(&below), many(&beside, 4));
    manager.shutdown().await;
    drop((streams, scope.admit()));

    let report = ready(scope.closed());
    assert_eq!((counts(&report), report.held().len()), ([0, 0, 3, 0, 3], 2));
    assert_eq!(Vec::from_iter(report.scopes().map(|(name, _)| name)), ["a", "b"]);
    assert_eq!(counts(&scope.report()), [0, 0, 3, 1, 0]);
}
