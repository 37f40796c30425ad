//! The hook for "now ready".

use std::process::ExitCode;

use stream_shutdown::ShutdownManager;
use stream_shutdown::lifecycle::{Lifecycle, Phase, Probes};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn it_runs_after_the_last_start_hook_when_admission_is_open() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    let manager = ShutdownManager::close_immediately().register_shutdown(&lifecycle);
    let announce = journal.hook("announce", 0);
    lifecycle.on_ready("registry", async move {
        drop(manager.admit()?);
        Probes::new(&manager).readiness().await?;
        announce.await
    });
    lifecycle.on_start(Phase::ANNOUNCE.offset(1), "last", journal.hook("last", 3));
    lifecycle.on_stop(Phase::ANNOUNCE, "registry", journal.hook("withdraw", 0));
    let report = stop_after(lifecycle, 10).await;
    assert_eq!(journal.lines(), ["last at 3s", "announce at 3s", "withdraw at 10s"]);
    assert_eq!(report.exit_code(), ExitCode::SUCCESS);
}

#[tokio::test(start_paused = true)]
async fn its_failure_stops_the_process_in_order() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.on_ready("systemd", journal.hook("systemd", 0));
    let attempt = journal.hook("attempt", 2);
    lifecycle.on_ready("registry", async { attempt.await.and(Err("no route".into())) });
    lifecycle.on_stop(Phase::RESOURCES, "pool", journal.hook("pool", 0));
    let report = stop_after(lifecycle, 600).await;
    assert_eq!(failures(&report), ["\"registry\" failed: no route"]);
    assert_eq!(journal.lines(), ["systemd at 0ns", "attempt at 2s", "pool at 2s"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_one_does_not_delay_the_stop_or_announce_after_it() {
    let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
    lifecycle.on_ready("registry", journal.hook("announce", 3));
    lifecycle.on_stop(Phase::ANNOUNCE, "registry", journal.hook("withdraw", 5));
    assert_eq!(stop_after(lifecycle, 1).await.exit_code(), ExitCode::SUCCESS);
    assert_eq!(journal.lines(), ["withdraw at 6s"]);
}

#[tokio::test(start_paused = true)]
async fn it_does_not_run_after_a_failed_start_or_when_the_stop_has_come_already() {
    for start_fails in [true, false] {
        let (lifecycle, journal) = (Lifecycle::new(), Journal::new());
        lifecycle.on_ready("registry", journal.hook("announce", 0));
        let report = if start_fails {
            lifecycle.on_start(Phase::RESOURCES, "pool", async { Err("no route".into()) });
            stop_after(lifecycle, 600).await
        } else {
            lifecycle.run_until(async {}).await
        };
        assert_eq!((journal.lines().len(), report.failures().len()), (0, usize::from(start_fails)));
    }
}
