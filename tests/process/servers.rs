//! Servers whose own work could keep them from stopping.

use std::time::Instant;

use crate::client::{NOISE, send, subscribe};
use crate::program::{Program, secs};

#[tokio::test]
async fn a_feed_that_subscribes_again_in_a_loop_does_not_keep_the_process_from_exiting() {
    let program = Program::start("resubscribing").await;
    let reply = subscribe(program.address(), "/events").await;
    let signalled = program.signal("TERM").await;
    assert_eq!(reply.events().await.pop().unwrap().name, "shutdown");
    program.exit().await.assert_code(0);
    assert!(signalled.elapsed() < secs(1) + NOISE);
}

#[tokio::test]
async fn a_route_that_awaits_the_shutdown_is_answered_before_the_process_exits() {
    for name in ["server", "sample"] {
        let (program, asked) = (Program::start(name).await, Instant::now());
        let (status, report) =
            send(program.address(), "POST", "/stop-and-wait", &[], "").await.text().await;
        assert!(status == 200 && report.contains(" 0 closed, 0 refused, 0 still held"), "{report}");
        program.exit().await.assert_code(0);
        assert!(asked.elapsed() < NOISE, "{name}");
    }
}

#[tokio::test]
async fn a_handler_that_outlasts_the_grace_period_and_the_flush_timeout_is_answered() {
    let mut program = Program::start("server").await;
    let address = program.address();
    let request =
        tokio::spawn(async move { send(address, "POST", "/slow", &[], "12").await.text().await });
    program.line_with("handling").await;
    program.signal("TERM").await;
    assert_eq!(request.await.unwrap(), (200, "done".into()));
    let exit = program.exit().await;
    exit.assert_code(0);
    assert!(exit.has("the server has stopped") && !exit.has("WARN"), "{:#?}", exit.lines);
}

#[tokio::test]
async fn a_handler_that_never_answers_is_refused_and_named_and_a_lifecycle_exits_with_one() {
    let mut program = Program::start("sample").await;
    let address = program.address();
    let request =
        tokio::spawn(async move { send(address, "POST", "/slow", &[], "600").await.status() });
    program.line_with("handling").await;
    program.signal("TERM").await;
    assert_eq!(request.await.unwrap(), 503);
    assert!(program.line_with("abandoned: POST /slow").await.contains("WARN"));
    program.exit().await.assert_code(1);
}
