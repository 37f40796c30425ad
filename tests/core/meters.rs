//! What the `metrics` facade is told.

use futures::stream;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::PrometheusBuilder;
use stream_shutdown::ShutdownManager;

use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn open_streams_and_endings_are_recorded_by_scope_and_reason() {
    let manager = ShutdownManager::close_immediately();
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
            r#"open_streams{scope="a"} 0"#,
            r#"open_streams{scope="root"} 7"#,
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
    assert_eq!(text.lines().filter(|line| line.starts_with("stream_shutdown_")).count(), 2 * 99);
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
