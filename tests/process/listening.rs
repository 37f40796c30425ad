//! Why listening for signals can fail. No test here installs a handler.

use stream_shutdown::{ShutdownManager, Stage};

#[test]
fn it_is_an_error_outside_a_runtime() {
    let manager = ShutdownManager::close_immediately();
    let error = manager.shutdown_on_signal().unwrap_err();
    assert!(error.to_string().contains("Tokio 1.x runtime"), "{error}");
    assert_eq!(manager.stage(), Stage::Running);
}

#[tokio::test]
async fn a_signal_that_cannot_be_caught_is_an_error_that_names_it() {
    // 9 is SIGKILL, and the others are no signals.
    for number in [9, 0, -1, i32::MAX] {
        let manager = ShutdownManager::close_immediately();
        let error = manager.shutdown_on_signal_or([number]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("cannot listen for signal {number}: ")), "{error}");
    }
}
