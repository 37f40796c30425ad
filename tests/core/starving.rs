//! Nothing that is ready at once keeps a loop from yielding to the runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use stream_shutdown::ShutdownManager;

/// Repeats `step` until another task on the same thread has had a turn.
async fn assert_yields<T>(name: &str, mut step: impl AsyncFnMut() -> T) {
    let has_run = Arc::new(AtomicBool::new(false));
    let flag = has_run.clone();
    tokio::spawn(async move { flag.store(true, Ordering::SeqCst) });
    for _ in 0..10_000 {
        step().await;
        if has_run.load(Ordering::SeqCst) {
            return;
        }
    }
    panic!("a loop over {name} never yields");
}

#[tokio::test]
async fn a_loop_over_anything_that_a_stopped_manager_gives_yields() {
    let manager = ShutdownManager::close_immediately();
    let permit = manager.admit().unwrap();
    let (released, source) = (manager.scope("empty").build(), stream::pending::<()>);
    manager.shutdown();

    assert_yields("track", async || manager.track(source()).next().await).await;
    assert_yields("end_quietly", async || manager.track(source()).end_quietly().next().await).await;
    assert_yields("end_with", async || manager.track(source()).end_with(drop).next().await).await;
    assert_yields("track_revocable", async || manager.track_revocable(source()).next().await).await;
    assert_yields("a permit's track", async || permit.track(source()).next().await).await;
    assert_yields("a permit's closed", async || permit.closed().await).await;
    assert_yields("a permit's draining", async || permit.draining().await).await;
    assert_yields("draining", async || manager.draining().await).await;
    assert_yields("closed", async || manager.closed().await).await;
    assert_yields("shutdown", async || manager.shutdown().await).await;
    assert_yields("released", async || released.released().await).await;
    assert_yields("stages", async || manager.stages().next().await).await;
}
