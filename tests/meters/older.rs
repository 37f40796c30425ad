//! What an exporter that is built on metrics 0.24 is told.

use metrics_util_on_024::MetricKindMask;
use prometheus_on_metrics_024::PrometheusBuilder;
use stream_shutdown::ShutdownManager;

use crate::support::*;

#[test]
fn open_streams_and_endings_are_recorded() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _held = metrics_024::with_local_recorder(&recorder, || {
        let manager = ShutdownManager::close_immediately().scope("older").build();
        drop(many(&manager, 2));
        many(&manager, 3)
    });
    let text = recorder.handle().render();
    let mut lines: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("stream_shutdown_")).collect();
    lines.retain(|line| !line.ends_with(" 0"));
    lines.sort();
    assert_eq!(
        lines,
        [r#"endings_total{scope="older",reason="dropped"} 2"#, r#"open_streams{scope="older"} 3"#]
    );
}

#[test]
fn an_exporter_that_is_installed_late_and_forgets_idle_series_gets_the_right_count() {
    let scope = ShutdownManager::close_immediately().scope("older and late").build();
    let mut streams = many(&scope, 3);
    let builder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(ms(1)));
    let recorder = builder.build_recorder();
    let _installed = metrics_024::set_default_local_recorder(&recorder);
    for left in [2, 1] {
        streams.pop();
        let text = recorder.handle().render();
        assert!(text.contains(&format!("{{scope=\"older and late\"}} {left}\n")), "{text}");
        assert!(text.contains("reason=\"dropped\"} 1\n"), "{text}");
        while recorder.handle().render().contains("older and late") {
            std::thread::sleep(ms(2));
        }
    }
}
