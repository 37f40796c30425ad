//! What an exporter that is built on metrics 0.25 is told.

use futures::stream;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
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

struct Panicking;

impl Recorder for Panicking {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        panic!("a bad recorder")
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        panic!("a bad recorder")
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn a_recorder_that_panics_harms_no_stream() {
    let _installed = metrics::set_default_local_recorder(&Panicking);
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
