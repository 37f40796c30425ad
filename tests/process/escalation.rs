//! What each signal after the first does. Most of the programs are in `stuck.rs`.

use std::time::Duration;

use crate::program::{ENDED_BY_TERM, Program};

const TWO_SIGNALS_APART: Duration = Duration::from_millis(500);
const WELL_AFTER_A_FORCE: Duration = Duration::from_millis(2000);

// On Windows, a signal that a process raises is no console event.
#[cfg(unix)]
#[tokio::test]
async fn a_signal_that_is_delivered_twice_does_not_force_and_a_later_ctrl_c_does() {
    for _ in 0..20 {
        let mut program = Program::stuck("signalled-twice");
        let millis_apart: u32 = program.line().await.parse().unwrap();
        if millis_apart > 80 {
            continue; // The machine was too busy to send them close together.
        }
        assert_eq!(program.line().await, "closed: false");
        program.signal("INT").await;
        assert_eq!(program.line().await, "Forced");
        assert_eq!(program.exit().await.status.code(), Some(0));
        return;
    }
    panic!("no two signals were close together");
}

#[tokio::test]
async fn a_signal_after_the_force_ends_a_process_whose_only_thread_is_blocked() {
    let mut program = Program::stuck("blocked-hook");
    assert_eq!(program.line().await, "ready");
    program.signal("TERM").await;
    assert_eq!(program.line().await, "stuck");
    assert!(program.outlives(TWO_SIGNALS_APART).await);
    program.signal("INT").await;
    assert!(program.outlives(WELL_AFTER_A_FORCE).await);
    program.signal("INT").await;
    assert_eq!(program.exit().await.status.code(), Some(130));
}

#[tokio::test]
async fn the_deadline_is_a_force_and_a_blocking_task_does_not_swallow_the_next_signal() {
    let mut program = Program::stuck("blocking-task-after-deadline");
    assert_eq!(program.line().await, "ready");
    program.signal("TERM").await;
    assert_eq!([program.line().await, program.line().await], ["stuck", "hurried: true"]);
    assert!(program.outlives(WELL_AFTER_A_FORCE).await);
    program.signal("TERM").await;
    assert_eq!(program.exit().await.status.code(), Some(ENDED_BY_TERM));
}

#[tokio::test]
async fn a_call_to_force_is_a_force() {
    let mut program = Program::stuck("forced-by-a-call");
    assert_eq!(program.line().await, "stuck");
    assert!(program.outlives(WELL_AFTER_A_FORCE).await);
    program.signal("TERM").await;
    assert_eq!(program.exit().await.status.code(), Some(ENDED_BY_TERM));
}

#[tokio::test]
async fn signals_that_stopped_one_lifecycle_do_not_count_against_the_next() {
    let mut program = Program::stuck("one-lifecycle-after-another");
    for _ in 0..3 {
        assert_eq!(program.line().await, "ready");
        program.signal("TERM").await;
        assert_eq!(program.line().await, "hurried: false");
        assert!(program.outlives(Duration::from_millis(1200)).await);
    }
    program.close_input();
    assert_eq!(program.exit().await.status.code(), Some(0));
}

#[cfg(unix)]
#[tokio::test]
async fn a_request_in_flight_is_answered_although_sigterm_comes_twice() {
    for name in ["server 0", "sample"] {
        let mut program = Program::start_in_a_pod(name).await;
        let address = program.address();
        let request = tokio::spawn(async move {
            crate::client::send(address, "POST", "/slow", &[], "2").await.text().await
        });
        program.line_with("handling").await;
        program.signal("TERM").await;
        assert!(program.outlives(TWO_SIGNALS_APART).await);
        program.signal("TERM").await;
        assert_eq!(request.await.unwrap(), (200, "done".into()));
        let exit = program.exit().await;
        exit.assert_code(0);
        assert!(!exit.has("force") && !exit.has("WARN"), "{:#?}", exit.lines);
    }
}
