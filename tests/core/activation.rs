//! Opening a stream for a key, and the hook that follows its end.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use futures::stream;
use stream_shutdown::{BoxError, Ended, Reason, Revocable, ShutdownInProgress, ShutdownManager};
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep};

use crate::logs::Logs;
use crate::support::{Step::*, *};

/// The key, the ending, the cursor, and whether the source was gone.
type Saved = (&'static str, Ended, u32, bool);

async fn saving(manager: &ShutdownManager) -> (Revocable<u32>, Feed, mpsc::Receiver<Saved>) {
    let ((source, feed), (save, saved)) = (source(), mpsc::channel());
    let watched = feed.clone();
    let hook = move |key, ended, cursor| async move {
        Ok(save.send((key, ended, cursor, watched.is_dropped()))?)
    };
    let activation = manager.activate("key", |_| async { Ok::<_, BoxError>(source) });
    let stream = activation.passivate(0, |cursor, item| *cursor = *item, hook).await.unwrap();
    (stream, feed, saved)
}

async fn hooked<F>(
    manager: &ShutdownManager,
    hook: impl FnOnce() -> F + Send + 'static,
) -> Revocable<u32>
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let activation = manager.activate((), |()| async { Ok::<_, BoxError>(stream::pending()) });
    activation.passivate((), |(), _| {}, |(), _, ()| hook()).await.unwrap()
}

fn failed_hooks(manager: &ShutdownManager) -> u64 {
    manager.report().counts().failed_hooks()
}

#[tokio::test(start_paused = true)]
async fn opening_counts_while_it_runs_and_may_finish_while_draining() {
    let manager = graceful(10);
    let activation = manager.activate(7, |key| async move {
        sleep(secs(2)).await;
        Ok::<_, BoxError>(stream::iter([key]))
    });
    assert_eq!(manager.active(), 1);
    let shutdown = manager.shutdown();
    let mut stream = activation.await.unwrap();
    assert_eq!((manager.active(), stream.step(), stream.step()), (1, Item(7), End));
    assert_eq!(counts(&ready(shutdown)), [1, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn opening_does_not_run_when_refused() {
    let manager = ShutdownManager::close_immediately();
    manager.shutdown();
    let mut ran = false;
    let activation = manager.activate((), |()| {
        ran = true;
        async { Ok::<_, ShutdownInProgress>(source().0) }
    });
    assert_eq!((activation.await.unwrap_err().reason(), ran), (Reason::Refused, false));
}

#[tokio::test(start_paused = true)]
async fn opening_is_abandoned_at_close() {
    let manager = graceful(3);
    let ((source, feed), began) = (source(), Instant::now());
    let activation = manager.activate((), |()| async move {
        sleep(secs(60)).await;
        Ok::<_, ShutdownInProgress>(source)
    });
    manager.shutdown();
    assert_eq!(activation.await.unwrap_err().reason(), Reason::Closed);
    assert_eq!((began.elapsed(), feed.is_dropped(), manager.active()), (secs(3), true, 0));
}

#[test]
fn opening_that_was_closed_before_its_first_poll_is_not_polled() {
    let manager = ShutdownManager::close_immediately();
    let activation = manager.activate((), |()| async { Ok::<_, ShutdownInProgress>(source().0) });
    manager.force();
    assert_eq!(ready(activation.into_future()).unwrap_err().reason(), Reason::Forced);
}

#[test]
fn a_source_that_opens_just_as_it_is_closed_is_revoked() {
    let manager = ShutdownManager::close_immediately();
    let (source, feed) = source();
    let activation = manager.activate((), |()| async {
        manager.shutdown();
        Ok::<_, BoxError>(source)
    });
    let mut stream = ready(activation.into_future()).unwrap();
    assert_eq!((feed.is_dropped(), manager.active(), stream.step()), (true, 0, CLOSED));
}

#[tokio::test(start_paused = true)]
async fn a_failed_opening_leaves_nothing_and_runs_no_hook() {
    let manager = ShutdownManager::close_immediately();
    let (ran, runs) = mpsc::channel();
    let activation = manager.activate((), |()| async { Err::<Source, BoxError>("no row".into()) });
    let opened = activation.passivate((), |(), _| {}, |(), _, ()| async move { Ok(ran.send(())?) });
    assert_eq!(opened.await.unwrap_err().to_string(), "no row");
    assert_eq!((manager.active(), runs.try_recv()), (0, Err(mpsc::TryRecvError::Disconnected)));
}

#[tokio::test(start_paused = true)]
async fn the_hook_runs_once_with_the_reason_and_the_cursor_of_what_was_handed_on() {
    let closed = [Reason::Closed, Reason::Forced, Reason::LifetimeReached].map(Ended::Closed);
    for ended in [Ended::Finished, Ended::Dropped].into_iter().chain(closed) {
        let manager = ShutdownManager::builder().max_lifetime(secs(9)).build();
        let (mut stream, feed, saved) = saving(&manager).await;
        feed.send(1);
        feed.send(2);
        assert_eq!([stream.step(), stream.step()], [Item(1), Item(2)]);
        if ended == Ended::Finished {
            feed.end();
            assert_eq!(stream.step(), End);
        }
        feed.send(3);
        let stream = (ended != Ended::Dropped).then_some(stream);
        match ended {
            Ended::Closed(Reason::Closed) => drop(manager.shutdown()),
            Ended::Closed(Reason::Forced) => manager.force(),
            _ => {}
        }
        manager.released().await;
        assert_eq!(saved.try_recv(), Ok(("key", ended, 2, true)));
        drop(stream);
        assert_eq!(saved.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        assert_eq!(failed_hooks(&manager), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_whose_hook_is_running_is_held_but_not_open() {
    let manager = graceful(10);
    let slow = || async {
        sleep(secs(3)).await;
        Ok(())
    };
    let (stream, began) = (hooked(&manager, slow).await, Instant::now());
    let shutdown = manager.shutdown();
    drop(stream);
    assert_eq!(counts(&ready(shutdown)), [0, 1, 0, 0, 1]);
    manager.released().await;
    assert_eq!((began.elapsed(), counts(&manager.report())), (secs(3), [0, 1, 0, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn hooks_that_fail_panic_or_hang_are_bounded_counted_and_logged() {
    let logs = Logs::capture();
    let manager = ShutdownManager::close_immediately();
    let panics_early = || -> std::future::Ready<_> { panic!("a bad hook") };
    let _streams = [
        hooked(&manager, || async { Err("disk full".into()) }).await,
        hooked(&manager, || async { panic!("a bad hook") }).await,
        hooked(&manager, panics_early).await,
        hooked(&manager, pending).await,
        hooked(&manager, || async { Ok(()) }).await,
    ];
    let began = Instant::now();
    manager.shutdown();
    manager.released().await;
    assert_eq!((began.elapsed(), failed_hooks(&manager)), (secs(5), 4));
    assert!(manager.report().to_string().ends_with("0 still held, failed hooks: 4"));
    assert_eq!(
        logs.take("WARN"),
        ["disk full", "it panicked", "it panicked", "it timed out"]
            .map(|cause| format!(r#"WARN a passivation hook failed scope="root" error={cause}"#))
    );

    let manager = ShutdownManager::close_immediately();
    drop(hooked(&manager, pending).await);
    manager.released().await;
    assert_eq!(ready(manager.shutdown()).counts().failed_hooks(), 0, "it failed before draining");
}

#[tokio::test(start_paused = true)]
async fn the_hook_timeout_can_be_any_duration() {
    for (timeout, taken, failed) in [(secs(0), 0, 1), (secs(2), 2, 1), (Duration::MAX, 60, 0)] {
        let manager = ShutdownManager::builder().hook_timeout(timeout).build();
        let slow = || async {
            sleep(secs(60)).await;
            Ok(())
        };
        let (_stream, began) = (hooked(&manager.scope("a").build(), slow).await, Instant::now());
        manager.shutdown();
        manager.released().await;
        assert_eq!((began.elapsed(), failed_hooks(&manager)), (secs(taken), failed));
    }
}

#[test]
fn the_hook_runs_on_the_runtime_that_activated_the_stream() {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let manager = ShutdownManager::close_immediately();
    let (ran, on) = mpsc::channel();
    let hook = || async move { Ok(ran.send(Handle::current().runtime_flavor())?) };
    let _stream = runtime.block_on(hooked(&manager, hook));
    let other = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    other.block_on(async { manager.shutdown().await });
    runtime.block_on(manager.released());
    assert_eq!(on.try_recv(), Ok(runtime.handle().runtime_flavor()));
}

#[test]
fn a_hook_with_no_runtime_left_is_reported_and_releases_its_stream() {
    let logs = Logs::capture();
    let manager = ShutdownManager::close_immediately();
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let mut outlived = runtime.block_on(hooked(&manager, || async { Ok(()) }));
    let mut never_had_one = ready(hooked(&manager, || async { Ok(()) }));
    drop(runtime);
    manager.shutdown();
    assert_eq!((failed_hooks(&manager), manager.active()), (2, 0));
    assert_eq!([outlived.step(), never_had_one.step()], [CLOSED; 2]);
    let line = r#"WARN a passivation hook failed scope="root" error=it has no runtime to run on"#;
    assert_eq!(logs.take("WARN"), [line; 2]);
}
