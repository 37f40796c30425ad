//! Other signals than the usual two, and signals that come after the stop.

use crate::client::NOISE;
use crate::program::{ENDED_BY_TERM, Program, secs};

#[tokio::test]
async fn one_more_signal_ends_a_process_whose_runtime_waits_for_input() {
    for name in ["input", "manager-with-input"] {
        for (signal, code) in [("TERM", ENDED_BY_TERM), ("INT", 130)] {
            let mut program = Program::start(name).await;
            program.signal("TERM").await;
            program.line_with("main returns").await;
            program.signal_again(signal).await;
            program.exit().await.assert_code(code);
        }
    }
}

#[tokio::test]
async fn a_runtime_that_is_shut_down_with_a_timeout_needs_no_more_signals() {
    let program = Program::start("input-with-bounded-exit").await;
    let signalled = program.signal("TERM").await;
    program.exit().await.assert_code(0);
    assert!((secs(1)..secs(1) + NOISE).contains(&signalled.elapsed()));
}

#[cfg(unix)]
#[tokio::test]
async fn sighup_is_left_alone_by_default() {
    use std::os::unix::process::ExitStatusExt;

    use signal_hook::consts::SIGHUP;

    // Under `nohup` we ignore SIGHUP, and a child would inherit that. A handler is not inherited.
    let _handler = tokio::signal::unix::signal(SIGHUP.into()).unwrap();
    for name in ["server", "sample"] {
        let program = Program::start(name).await;
        program.signal("HUP").await;
        assert_eq!(program.exit().await.status.signal(), Some(SIGHUP));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_lifecycle_stops_at_an_added_signal_and_still_at_the_usual_ones() {
    for signal in ["HUP", "TERM", "INT"] {
        let program = Program::start("hangup").await;
        program.signal(signal).await;
        let exit = program.exit().await;
        exit.assert_code(0);
        assert!(exit.has("stopping"));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_added_signal_stops_a_manager_with_no_pod_delay_and_only_ctrl_c_forces_it() {
    let mut program = Program::start_in_a_pod("manager-with-hangup").await;
    let signalled = program.signal("HUP").await;
    program.line_with("draining").await;
    assert!(signalled.elapsed() < NOISE);
    program.signal_again("HUP").await;
    program.signal_again("INT").await;
    let exit = program.exit().await;
    exit.assert_code(0);
    assert!(exit.has("Forced"), "{:#?}", exit.lines);
}

#[tokio::test]
async fn a_runtime_without_io_hears_signals() {
    let program = Program::start("manager-without-io").await;
    program.signal("TERM").await;
    program.exit().await.assert_code(0);
}
