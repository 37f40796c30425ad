//! The CQRS example.

use crate::client::soon;
use crate::process::command;

#[tokio::test]
async fn the_second_instance_carries_on_from_the_subscribers_cursor() {
    let mut command = command("cqrs");
    let output = soon(command.output()).await.unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");

    let entries: Vec<_> = text.lines().filter(|line| line.contains(": entry ")).collect();
    let expected = (1..=12).map(|n| {
        format!("{}: entry {n}, balance {}", if n <= 5 { "first" } else { "second" }, n * 10)
    });
    assert_eq!(entries, expected.collect::<Vec<_>>());
    for line in [
        "1 finished, 0 dropped, 1 closed, 1 refused, 0 still held",
        "a new query failed",
        "statement under way finished",
    ] {
        assert!(text.contains(line), "{text}");
    }
}
