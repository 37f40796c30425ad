//! Why listening for signals can fail. No test here installs a handler.

use stream_shutdown::{ShutdownManager, Stage};
use tokio::runtime::Builder;

#[test]
fn it_is_an_error_outside_a_runtime() {
    let manager = ShutdownManager::close_immediately();
    let error = manager.shutdown_on_signal().unwrap_err();
    assert!(error.to_string().contains("Tokio 1.x runtime"), "{error}");
    assert_eq!(manager.stage(), Stage::Running);
}

#[test]
fn it_is_an_error_on_a_runtime_without_io() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let _entered = runtime.enter();
    let error = ShutdownManager::close_immediately().shutdown_on_signal().unwrap_err();
    assert_eq!(error.to_string(), "signals need a tokio runtime with I/O enabled");
}
