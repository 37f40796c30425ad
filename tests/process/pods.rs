//! The readiness delay that a Kubernetes pod has by default.

use std::time::{Duration, Instant};

use crate::client::{NOISE, get, send};
use crate::program::{Program, secs};

const REASON: &str = "SIGTERM in a Kubernetes pod, and no readiness_delay is set";

async fn assert_stops_with_no_delay(program: Program, asked: Instant) {
    let exit = program.exit().await;
    exit.assert_code(0);
    assert!(asked.elapsed() < NOISE && !exit.has(REASON), "{:#?}", exit.lines);
}

#[tokio::test]
async fn an_idle_server_answers_for_five_seconds_after_sigterm_and_says_why() {
    let mut program = Program::start_in_a_pod("server").await;
    let signalled = program.signal("TERM").await;
    let line = program.line_with(REASON).await;
    assert!(line.contains("INFO") && line.contains("delay=5s"), "{line}");
    assert_eq!(get(program.address(), "/readyz").await.status(), 503);
    // Each is on a new connection, as from a proxy that has not heard yet.
    while signalled.elapsed() < secs(5) - NOISE {
        let reply = send(program.address(), "POST", "/echo", &[], "marco").await;
        assert_eq!(reply.text().await, (200, "marco".into()));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    program.exit().await.assert_code(0);
    assert!((secs(5)..secs(5) + NOISE).contains(&signalled.elapsed()));
}

#[tokio::test]
async fn there_is_none_outside_a_pod() {
    let program = Program::start("server").await;
    let signalled = program.signal("TERM").await;
    assert_stops_with_no_delay(program, signalled).await;
}

#[tokio::test]
async fn ctrl_c_has_none() {
    for name in ["server", "sample"] {
        let program = Program::start_in_a_pod(name).await;
        let signalled = program.signal("INT").await;
        assert_stops_with_no_delay(program, signalled).await;
    }
}

#[tokio::test]
async fn a_call_of_shutdown_has_none() {
    for name in ["server", "sample"] {
        let (program, asked) = (Program::start_in_a_pod(name).await, Instant::now());
        assert_eq!(send(program.address(), "POST", "/stop", &[], "").await.status(), 200);
        assert_stops_with_no_delay(program, asked).await;
    }
}

#[tokio::test]
async fn a_delay_that_is_set_wins_and_zero_turns_it_off() {
    for seconds in [0, 1] {
        let program = Program::start_in_a_pod(&format!("server {seconds}")).await;
        let signalled = program.signal("TERM").await;
        let exit = program.exit().await;
        assert!((secs(seconds)..secs(seconds) + NOISE).contains(&signalled.elapsed()));
        assert!(exit.status.success() && !exit.has(REASON), "{:#?}", exit.lines);
    }
}

#[tokio::test]
async fn once_it_is_logged_a_call_of_shutdown_does_not_cut_it_short() {
    let mut program = Program::start_in_a_pod("server-with-slow-log").await;
    let signalled = program.signal("TERM").await;
    program.line_with(REASON).await;
    assert_eq!(send(program.address(), "POST", "/stop", &[], "").await.status(), 200);
    program.exit().await.assert_code(0);
    assert!(signalled.elapsed() >= secs(5));
}

#[tokio::test]
async fn a_ctrl_c_cuts_it_short() {
    let mut program = Program::start_in_a_pod("server").await;
    program.signal("TERM").await;
    program.line_with(REASON).await;
    let forced = program.signal_again("INT").await;
    program.exit().await.assert_code(0);
    assert!(forced.elapsed() < NOISE);
}

/// The delay in the log's line.
fn logged_delay(line: &str) -> Duration {
    let (_, rest) = line.split_once("delay=").unwrap();
    let delay = rest.split(' ').next().unwrap();
    match delay.strip_suffix("ms") {
        Some(millis) => Duration::from_secs_f64(millis.parse::<f64>().unwrap() / 1000.0),
        None => Duration::from_secs_f64(delay.strip_suffix('s').unwrap().parse().expect(line)),
    }
}

#[tokio::test]
async fn under_a_lifecycle_it_takes_half_of_the_spare_time() {
    let mut program = Program::start_in_a_pod("sample").await;
    let signalled = program.signal("TERM").await;
    let delay = logged_delay(&program.line_with(REASON).await);
    assert!((secs(1) / 2..=secs(1)).contains(&delay), "{delay:?}");
    program.exit().await.assert_code(0);
    assert!((delay..delay + NOISE).contains(&signalled.elapsed()));
}

#[tokio::test]
async fn it_takes_nothing_of_a_phase_timeout_that_the_manager_needs() {
    let mut program = Program::start_in_a_pod("sample-with-short-phase").await;
    program.signal("TERM").await;
    let line = program.line_with(REASON).await;
    assert!(line.contains("delay=0ns"), "{line}");
    program.exit().await.assert_code(0);
}

#[tokio::test]
async fn a_process_that_never_served_has_none() {
    let program = Program::start_in_a_pod("migration 1.5").await;
    program.signal("TERM").await;
    let exit = program.exit().await;
    assert!(exit.status.success() && !exit.has(REASON), "{:#?}", exit.lines);
}

#[tokio::test]
async fn it_takes_only_what_a_managers_deadline_leaves() {
    let mut program = Program::start_in_a_pod("server-with-deadline 9").await;
    program.signal("TERM").await;
    assert_eq!(logged_delay(&program.line_with(REASON).await), secs(1));
    program.exit().await.assert_code(0);
}

#[tokio::test]
async fn a_lifecycle_with_no_deadline_of_its_own_makes_room_for_it() {
    let mut program = Program::start_in_a_pod("long-answers").await;
    program.signal("TERM").await;
    assert!(logged_delay(&program.line_with(REASON).await) > secs(5) - NOISE / 2);
}
