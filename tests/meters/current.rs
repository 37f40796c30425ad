//! What an exporter that is built on metrics 0.25 is told.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::stream;
use metrics::{
    Counter, Gauge, GaugeFn, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};
use metrics_exporter_prometheus::PrometheusBuilder;
use metrics_util::MetricKindMask;
use stream_shutdown::{BoxError, ShutdownManager};

use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn open_streams_and_endings_are_recorded_by_scope_and_reason() {
    let manager = ShutdownManager::close_immediately().scope("top").build();
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scope = manager.scope("a").max_lifetime(secs(1)).build();
    let expired = many(&scope, 3);
    pass(secs(1)).await;
    assert_eq!(scope.track(stream::empty::<u32>()).step(), End);
    drop((many(&scope, 2), expired, scope.admit()));
    let closed = many(&scope, 4);
    scope.drain();
    drop((closed, many(&scope, 5)));
    scope.resume().unwrap();
    let (forced, _held) = (many(&scope, 6), many(&manager, 7));
    manager.force();
    drop(forced);

    let text = recorder.handle().render();
    let mut lines: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("stream_shutdown_")).collect();
    lines.sort();
    assert_eq!(
        lines,
        [
            r#"endings_total{scope="a",reason="closed"} 4"#,
            r#"endings_total{scope="a",reason="dropped"} 2"#,
            r#"endings_total{scope="a",reason="finished"} 1"#,
            r#"endings_total{scope="a",reason="forced"} 6"#,
            r#"endings_total{scope="a",reason="lifetime_reached"} 3"#,
            r#"endings_total{scope="a",reason="refused"} 5"#,
            r#"endings_total{scope="top",reason="closed"} 0"#,
            r#"endings_total{scope="top",reason="dropped"} 0"#,
            r#"endings_total{scope="top",reason="finished"} 0"#,
            r#"endings_total{scope="top",reason="forced"} 0"#,
            r#"endings_total{scope="top",reason="lifetime_reached"} 0"#,
            r#"endings_total{scope="top",reason="refused"} 0"#,
            r#"open_streams{scope="a"} 0"#,
            r#"open_streams{scope="top"} 7"#,
        ]
    );
}

#[test]
fn only_100_names_get_a_label_and_the_rest_count_under_their_parents() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let peers = ShutdownManager::close_immediately().scope("peers").build();
    for number in (0..10_000).chain([0]) {
        drop(idle(&peers.scope(number.to_string()).build()));
    }
    let text = recorder.handle().render();
    // The root has one of the labels, and has recorded nothing.
    assert_eq!(text.lines().filter(|line| line.starts_with("stream_shutdown_")).count(), 7 * 99);
    for (scope, dropped) in [("0", 2), ("97", 1), ("peers", 10_000 - 98)] {
        let line = format!("endings_total{{scope=\"{scope}\",reason=\"dropped\"}} {dropped}\n");
        assert!(text.contains(&line), "{line}");
    }
}

/// A recorder that calls this function for each gauge that is registered.
struct OnGauge<F>(F);

impl<F: Fn() -> Gauge> Recorder for OnGauge<F> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        self.0()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn a_recorder_that_panics_harms_no_stream() {
    let recorder = OnGauge(|| panic!("a bad recorder"));
    let _installed = metrics::set_default_local_recorder(&recorder);
    let manager = ShutdownManager::close_immediately();
    let mut stream = idle(&manager);
    manager.shutdown();
    assert_eq!((stream.step(), idle(&manager).step(), manager.active()), (CLOSED, REFUSED, 0));
}

#[test]
fn an_exporter_that_is_installed_late_gets_every_series_with_a_description() {
    let scope = ShutdownManager::close_immediately().scope("late").build();
    let _before = many(&scope, 3);
    let recorder = PrometheusBuilder::new().build_recorder();
    let _after = metrics::with_local_recorder(&recorder, || idle(&scope));

    let text = recorder.handle().render();
    for line in [
        "# HELP stream_shutdown_open_streams Streams",
        "# HELP stream_shutdown_endings_total Streams",
        "stream_shutdown_open_streams{scope=\"late\"} 4\n",
        "stream_shutdown_endings_total{scope=\"late\",reason=\"closed\"} 0\n",
    ] {
        assert!(text.contains(line), "{line} in {text}");
    }
}

#[test]
fn series_that_an_exporter_has_dropped_as_idle_come_back_with_the_right_count() {
    let builder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(ms(1)));
    let recorder = builder.build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scope = ShutdownManager::close_immediately().scope("idle").build();
    let mut streams = many(&scope, 3);
    while recorder.handle().render().contains("idle") {
        std::thread::sleep(ms(2));
    }

    streams.pop();
    let text = recorder.handle().render();
    assert!(text.contains("open_streams{scope=\"idle\"} 2\n"), "{text}");
    assert!(text.contains("endings_total{scope=\"idle\",reason=\"dropped\"} 1\n"), "{text}");
}

#[test]
fn managers_that_use_one_label_add_up() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scope = || ShutdownManager::close_immediately().scope("shared").build();
    let other = || ShutdownManager::close_immediately().scope("in between").build();
    let _streams = (many(&scope(), 2), other(), many(&scope(), 3));
    assert!(recorder.handle().render().contains("open_streams{scope=\"shared\"} 5\n"));
}

#[tokio::test]
async fn a_dropped_activation_is_recorded_as_dropped_once_its_hook_has_run() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scope = ShutdownManager::close_immediately().scope("cursors").build();
    let opening = scope.activate("orders", async |_| Ok::<_, BoxError>(stream::pending::<()>()));
    drop(opening.passivate((), |(), ()| {}, async |_, _, ()| Ok(())).await.unwrap());
    scope.released().await;
    assert!(recorder.handle().render().contains(r#"{scope="cursors",reason="dropped"} 1"#));
}

#[test]
fn a_busy_scope_looks_its_series_up_once_in_a_millisecond_at_most() {
    let look_ups = AtomicU64::new(0);
    let recorder = OnGauge(|| {
        look_ups.fetch_add(1, Relaxed);
        Gauge::noop()
    });
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scope = ShutdownManager::close_immediately().scope("busy").build();
    let began = Instant::now();
    (0..10_000).for_each(|_| drop(idle(&scope)));
    let most = 1 + began.elapsed().as_millis() as u64;
    assert!((1..=most).contains(&look_ups.load(Relaxed)), "{look_ups:?} in {most} ms");
}

#[test]
fn each_change_goes_to_the_recorder_that_is_installed_at_that_moment() {
    let scope = ShutdownManager::close_immediately().scope("swapped").build();
    let recorders = [(); 2].map(|()| PrometheusBuilder::new().build_recorder());
    for recorder in recorders.iter().cycle().take(200) {
        metrics::with_local_recorder(recorder, || drop(idle(&scope)));
    }
    for text in recorders.map(|recorder| recorder.handle().render()) {
        assert!(text.contains("{scope=\"swapped\",reason=\"dropped\"} 100\n"), "{text}");
    }
}

#[test]
fn a_rare_ending_is_counted_though_its_series_was_idle_while_the_scope_was_busy() {
    let builder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(ms(5)));
    let recorder = builder.build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let scope = ShutdownManager::close_immediately().scope("rare").build();
    let began = Instant::now();
    while began.elapsed() < ms(50) {
        drop((idle(&scope), recorder.handle().render()));
    }
    assert_eq!(scope.track(stream::empty::<u32>()).step(), End);
    let text = recorder.handle().render();
    assert!(text.contains("{scope=\"rare\",reason=\"finished\"} 1\n"), "{text}");
}

#[test]
fn threads_that_share_a_scope_lose_no_count() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let scope = ShutdownManager::close_immediately().scope("threads").build();
    let churn = || {
        let _installed = metrics::set_default_local_recorder(&recorder);
        (0..20_000).for_each(|_| drop(idle(&scope)));
        idle(&scope)
    };
    let _held = std::thread::scope(|threads| {
        [(); 4].map(|()| threads.spawn(churn)).map(|thread| thread.join().unwrap())
    });
    let text = recorder.handle().render();
    assert!(text.contains("open_streams{scope=\"threads\"} 4\n"), "{text}");
    assert!(text.contains("{scope=\"threads\",reason=\"dropped\"} 80000\n"), "{text}");
}

/// A gauge that tracks a stream whenever it is set or dropped.
struct Reentrant(Arc<dyn Fn() + Send + Sync>);

impl GaugeFn for Reentrant {
    fn increment(&self, _: f64) {}
    fn decrement(&self, _: f64) {}

    fn set(&self, _: f64) {
        self.0();
    }
}

impl Drop for Reentrant {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_recorder_and_its_handles_may_call_back_into_the_scope() {
    let scope = ShutdownManager::close_immediately().scope("reentrant").build();
    let (inner, is_inside) = (scope.clone(), Mutex::new(()));
    let call_back = Arc::new(move || {
        if let Ok(_once) = is_inside.try_lock() {
            drop(idle(&inner));
        }
    });
    let recorder = OnGauge(|| {
        call_back();
        Gauge::from_arc(Arc::new(Reentrant(call_back.clone())))
    });
    let _held = metrics::with_local_recorder(&recorder, || idle(&scope));
    // With no recorder installed, this replaces the handles, and so drops them.
    drop(idle(&scope));
    assert_eq!((scope.active(), Arc::strong_count(&call_back)), (1, 1));
}

/// Calls its function when it is dropped.
struct OnDrop(Box<dyn FnMut()>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_stream_that_ends_while_its_thread_exits_is_counted() {
    thread_local!(static AT_EXIT: Cell<Option<OnDrop>> = const { Cell::new(None) });
    let recorder = PrometheusBuilder::new().build_recorder();
    let exporter = recorder.handle();
    let scope = ShutdownManager::close_immediately().scope("exiting").build();
    let thread = std::thread::spawn(move || {
        let inner = scope.clone();
        let churn = move || metrics::with_local_recorder(&recorder, || drop(idle(&inner)));
        // Thread-locals are dropped in the reverse order of their first use, so this one is dropped
        // after the one that keeps the handles.
        AT_EXIT.set(Some(OnDrop(Box::new(churn))));
        drop(idle(&scope));
    });
    thread.join().unwrap();
    let text = exporter.render();
    assert!(text.contains("{scope=\"exiting\",reason=\"dropped\"} 1\n"), "{text}");
}
