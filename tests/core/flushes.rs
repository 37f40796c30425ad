//! What a server's flush waits for, and what is said once it is over.

use std::time::Duration;

use futures::stream;
use stream_shutdown::http::{Connections, ShutdownLayer};
use stream_shutdown::{BoxError, ShutdownManager};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use crate::logs::Logs;
use crate::support::*;

const LATE: &str = "WARN a task was spawned after the stop";

/// The manager itself, or an endless scope of it.
fn scope_of(manager: &ShutdownManager, is_endless: bool) -> ShutdownManager {
    if is_endless { manager.scope("endless").endless().build() } else { manager.clone() }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_awaits_the_shutdown_and_then_works_is_waited_for() {
    for is_endless in [false, true] {
        let manager = graceful(3);
        let (connections, inner) = (Connections::new(&manager), manager.clone());
        let task = scope_of(&manager, is_endless).spawn(async move {
            assert!(inner.shutdown().await.is_clean());
            sleep(secs(8)).await;
        });
        // It is polled by hand, so that it sees the end of the shutdown before the task does.
        let mut flush = Box::pin(connections.flush());
        let mut stream = idle(&manager);
        settle().await;
        manager.drain_within(Duration::ZERO);
        assert_eq!(stream.step(), CLOSED);
        assert!(poll(&mut flush).is_pending());
        let report = flush.await;
        assert!(task.is_finished() && report.is_clean(), "{report}");
        task.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_awaits_the_release_and_then_works_is_waited_for() {
    let manager = graceful(0);
    let (connections, inner, stream) =
        (Connections::new(&manager), manager.clone(), idle(&manager));
    let task = manager.spawn(async move {
        inner.closed().await;
        inner.released().await;
        sleep(secs(8)).await;
    });
    manager.shutdown();
    pass(secs(1)).await;
    drop(stream);
    let report = connections.flush().await;
    assert!(task.is_finished() && report.is_clean(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_awaits_the_release_does_not_put_off_the_cut_that_brings_it() {
    let manager = graceful(0);
    let (connections, inner, stream) =
        (Connections::new(&manager), manager.clone(), idle(&manager));
    let (_client, io) = tokio::io::duplex(1);
    let mut connection = connections.wrap(io);
    tokio::spawn(async move {
        let _ = connection.write_all(b"never read").await;
        drop(stream);
    });
    let task = manager.spawn(async move { (inner.released().await, sleep(secs(2)).await) });
    manager.shutdown();
    let report = connections.flush().await;
    assert!(task.is_finished() && report.is_clean(), "{report}");
    assert_eq!((report.elapsed().as_secs(), report.connections_cut()), (7, 1));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_still_awaits_the_release_at_the_deadline_is_abandoned() {
    let manager = graceful(0);
    let (connections, _stream) = (Connections::new(&manager), idle(&manager));
    let (_task, line) = (manager.spawn(manager.released()), line!());
    settle().await;
    manager.shutdown();
    let report = connections.flush().await;
    let named = format!("abandoned: a task or permit from {}:{line}:", file!());
    assert!(report.elapsed() == secs(25) && report.to_string().contains(&named), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_is_cut_while_it_awaits_the_release_is_abandoned() {
    let manager = graceful(0);
    let (connections, inner, _stream) =
        (Connections::new(&manager), manager.clone(), idle(&manager));
    let handler = tower::service_fn(move |_: http::Request<String>| {
        let released = inner.released();
        async move {
            released.await;
            Ok::<_, BoxError>(http::Response::new(String::new()))
        }
    });
    let request = http::Request::post("/stop").body(String::new()).unwrap();
    let answer = ShutdownLayer::new(&manager).layer(handler).oneshot(request);
    let (_client, io) = tokio::io::duplex(1);
    let mut connection = connections.wrap(io);
    tokio::spawn(async move {
        tokio::select! {
            _ = answer => {}
            _ = connection.write_all(b"never read") => {}
        }
    });
    settle().await;
    manager.shutdown();
    let report = connections.flush().await;
    assert!(report.to_string().contains("abandoned: POST /stop"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn work_that_has_ended_is_not_waited_for_although_its_wait_is_kept() {
    let manager = graceful(1);
    let (connections, stream) = (Connections::new(&manager), idle(&manager));
    let mut kept = manager.shutdown();
    let task = manager.spawn(async move { (poll(&mut kept).is_pending(), kept) });
    let (was_pending, _kept) = task.await.unwrap();
    drop(stream);
    let report = connections.flush().await;
    assert!(was_pending && report.is_clean() && report.elapsed().is_zero(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_passivation_hook_has_its_own_timeout_within_the_deadline() {
    for (timeout, takes, waited, is_clean) in
        [(20, 8, 8, true), (20, 99, 20, false), (60, 99, 25, false)]
    {
        for is_endless in [false, true] {
            let manager = ShutdownManager::builder().hook_timeout(secs(timeout)).build();
            let save = async move |(), _, ()| {
                sleep(secs(takes)).await;
                Ok(())
            };
            let open = async |()| Ok::<_, BoxError>(stream::pending::<()>());
            let opening = scope_of(&manager, is_endless).activate((), open);
            let _open = opening.passivate((), |(), ()| {}, save).await.unwrap();
            manager.shutdown();
            let report = Connections::new(&manager).flush().await;
            assert_eq!((report.elapsed(), report.is_clean()), (secs(waited), is_clean));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_root_has_stopped_once_the_server_of_its_scope_has() {
    let (root, logs) = (graceful(0), Logs::capture());
    let (connections, _held) = (Connections::new(&root.scope("web").build()), idle(&root));
    root.shutdown();
    connections.flush().await;
    let stages = logs.take(r#"INFO entered a stage scope="root""#);
    let [.., flushing, stopped] = &stages[..] else { panic!("{stages:?}") };
    assert!(flushing.contains("=flushing") && stopped.contains("=stopped"), "{stages:?}");
    root.spawn(async {});
    assert_eq!(logs.take(LATE).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_gone_before_the_stop_has_no_part_in_it() {
    for has_flushed in [false, true] {
        let (root, logs) = (graceful(0), Logs::capture());
        let web = root.scope("web").build();
        let connections = Connections::new(&web);
        if has_flushed {
            web.shutdown();
            connections.flush().await;
        }
        drop(connections);
        let stream = idle(&root);
        root.shutdown();
        assert_eq!(logs.take(r#"INFO entered a stage scope="root" stage=stopped"#).len(), 1);
        root.spawn(async {}).await.unwrap();
        assert_eq!(logs.take(LATE).len(), 0);
        drop(stream);
        root.spawn(async {});
        assert_eq!(logs.take(LATE).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_a_server_above_will_wait_for_is_not_warned_of() {
    let (root, logs) = (graceful(0), Logs::capture());
    let (web, _above) = (root.scope("web").build(), Connections::new(&root));
    root.shutdown();
    Connections::new(&web).flush().await;
    web.spawn(async {});
    assert_eq!(logs.take(LATE).len(), 0);
}
