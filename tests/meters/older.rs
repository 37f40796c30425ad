//! What an exporter that is built on metrics 0.24 is told.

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
