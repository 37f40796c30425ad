//! A lifecycle finishes what it has begun.

use crate::client::NOISE;
use crate::program::{Program, secs};

#[tokio::test]
async fn a_migration_that_is_under_way_finishes_and_is_stopped_and_nothing_later_starts() {
    let program = Program::start("migration 1.5").await;
    program.signal("TERM").await;
    let exit = program.exit().await;
    exit.assert_code(0);
    let printed = Vec::from_iter(exit.lines.iter().filter(|line| !line.contains("INFO")));
    assert_eq!(printed, ["ready", "migrated", "pool closed", "main returns"]);
}

#[tokio::test]
async fn a_ctrl_c_after_the_signal_hurries_a_migration() {
    let mut program = Program::start("migration 600").await;
    program.signal("TERM").await;
    program.line_with("stopping").await;
    let hurried = program.signal_again("INT").await;
    let exit = program.exit().await;
    assert!(hurried.elapsed() < secs(1) + NOISE);
    exit.assert_code(1);
    assert!(exit.has(r#""database" failed: its start was interrupted"#), "{:#?}", exit.lines);
    assert!(!exit.has("pool closed"));
}

#[cfg(unix)]
#[tokio::test]
async fn an_announce_hook_that_hangs_leaves_the_streams_their_grace_and_the_save_its_time() {
    use crate::client::{assert_complete_until_shutdown, subscribe};

    // The hook and the pod's delay share one second.
    let program = Program::start_in_a_pod("sample-with-hanging-hook").await;
    let events = subscribe(program.address(), "/events").await;
    let signalled = program.signal("TERM").await;
    let ending = assert_complete_until_shutdown(events.events().await);
    assert!((secs(4)..secs(4) + NOISE).contains(&signalled.elapsed()));
    assert!(ending.data.contains(r#""reason":"closed""#), "{}", ending.data);

    let exit = program.exit().await;
    assert!(exit.has("saved") && !exit.has("hurrying"), "{:#?}", exit.lines);
    assert!(exit.has(r#""registry" failed: it did not stop in time"#));
    exit.assert_code(1);
}
