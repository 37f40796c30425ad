//! What is logged.

use std::time::Duration;

use futures::stream;
use stream_shutdown::ShutdownManager;

use crate::logs::Logs;
use crate::support::{Step::*, *};

#[tokio::test(start_paused = true)]
async fn each_stage_is_logged_with_a_progress_line_once_a_second() {
    let logs = Logs::capture();
    let builder = ShutdownManager::builder().readiness_delay(ms(500)).grace_period(secs(2));
    let manager = builder.spread(secs(1)).build();
    let _streams = many(&manager, 151);
    manager.shutdown().await;
    assert_eq!(
        logs.take(""),
        [
            r#"INFO entered a stage scope="root" stage=unready open=151"#,
            r#"INFO entered a stage scope="root" stage=draining open=151"#,
            r#"INFO waiting scope="root" stage=draining open=151 elapsed=1.0 left=1.5"#,
            r#"INFO waiting scope="root" stage=draining open=151 elapsed=2.0 left=0.5"#,
            r#"INFO entered a stage scope="root" stage=closing open=151"#,
            r#"INFO waiting scope="root" stage=closing open=50 elapsed=3.0 left=0.5"#,
            r#"INFO entered a stage scope="root" stage=stopped open=0"#,
        ]
    );
    pass(secs(5)).await;
    assert_eq!(logs.take(""), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_endless_grace_period_logs_no_time_left() {
    let logs = Logs::capture();
    let manager = ShutdownManager::with_grace_period(Duration::MAX);
    // The count covers the scopes below.
    let _stream = idle(&manager.scope("below").build());
    manager.drain();
    pass(secs(1)).await;
    assert_eq!(
        logs.take("INFO waiting"),
        [r#"INFO waiting scope="root" stage=draining open=1 elapsed=1.0"#]
    );
    manager.resume().unwrap();
    assert_eq!(logs.take("INFO"), [r#"INFO entered a stage scope="root" stage=running open=1"#]);
}

#[test]
fn nothing_is_logged_for_a_stream_or_an_item() {
    let logs = Logs::capture();
    let manager = ShutdownManager::close_immediately();
    let mut stream = manager.scope("a").build().track(stream::iter([1]));
    assert_eq!([stream.step(), stream.step()], [Item(1), End]);
    let mut stream = idle(&manager);
    assert_eq!(logs.take(""), [""; 0]);
    manager.shutdown();
    assert_eq!(logs.take("").len(), 2);
    assert_eq!([stream.step(), idle(&manager).step()], [CLOSED, REFUSED]);
    assert_eq!(logs.take(""), [""; 0]);
}

#[test]
fn a_scope_logs_at_info_only_when_it_leads() {
    let logs = Logs::capture();
    let manager = ShutdownManager::close_immediately();
    let leader = manager.scope("leader").build();
    let _follower = leader.scope("follower").build();
    leader.shutdown();
    assert_eq!(
        logs.take(""),
        [
            r#"INFO entered a stage scope="leader" stage=closing open=0"#,
            r#"DEBUG entered a stage scope="follower" stage=closing"#,
            r#"DEBUG entered a stage scope="follower" stage=stopped"#,
            r#"INFO entered a stage scope="leader" stage=stopped open=0"#,
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_clipped_grace_period_is_warned_of_once_and_not_when_forced() {
    let logs = Logs::capture();
    let clipped = r#"WARN grace period clipped by the parent's deadline scope="slow""#;
    for (grace, force, expected) in [(6, false, 1), (5, false, 0), (6, true, 0)] {
        let manager = graceful(5);
        let _stream = idle(&manager.scope("slow").grace_period(secs(grace)).build());
        if force {
            manager.force();
        }
        manager.drain();
        manager.shutdown().await;
        assert_eq!(logs.take("WARN"), vec![clipped; expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tree_of_over_ten_thousand_scopes_logs_its_progress_less_often() {
    let manager = graceful(6);
    let _scopes = Vec::from_iter((0..10_000).map(|_| manager.scope("peer").build()));
    let _stream = idle(&manager);
    let shutdown = manager.shutdown();
    let logs = Logs::capture();
    shutdown.await;
    assert_eq!(logs.take("INFO waiting").len(), 3);
}
