//! The line that tells a person at a terminal why a stop is slow.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::time::Duration;

use crate::client::subscribe;
use crate::program::Program;

/// The master side of a pseudo-terminal. It echoes what is written to it, so it can be read back.
struct Terminal(File);

impl Terminal {
    fn new() -> Self {
        Self(File::options().read(true).write(true).open("/dev/ptmx").unwrap())
    }

    async fn run(&self, name: &str) -> Program {
        Program::start_with_errors(name, self.0.try_clone().unwrap()).await
    }

    fn lines(mut self) -> Vec<String> {
        self.0.write_all(b"the end\n").unwrap();
        let lines = BufReader::new(self.0).lines().map(Result::unwrap);
        lines.take_while(|line| line != "the end").collect()
    }
}

/// A server with an open stream takes its three seconds of grace.
async fn stop_slowly(program: Program, signal: &str) {
    let events = subscribe(program.address(), "/events").await;
    program.signal(signal).await;
    events.events().await;
    program.exit().await.assert_code(0);
}

#[tokio::test]
async fn one_line_says_what_the_stop_waits_for_and_how_to_end_it() {
    for name in ["server", "sample"] {
        let terminal = Terminal::new();
        stop_slowly(terminal.run(name).await, "INT").await;
        let lines = terminal.lines();
        assert_eq!(lines.len(), 1, "{lines:?}");
        assert!(lines[0].starts_with("Waiting for GET /events ("), "{lines:?}");
        assert!(lines[0].ends_with("). Press Ctrl-C again to stop now."), "{lines:?}");
    }
}

#[tokio::test]
async fn it_names_a_lifecycles_hook_and_a_second_ctrl_c_does_as_it_says() {
    let terminal = Terminal::new();
    let mut program = terminal.run("migration 600").await;
    program.signal("INT").await;
    assert!(program.outlives(Duration::from_secs(2)).await);
    program.signal("INT").await;
    program.exit().await.assert_code(1);
    assert_eq!(terminal.lines()[0], r#"Waiting for "database". Press Ctrl-C again to stop now."#);
}

#[tokio::test]
async fn a_quick_stop_prints_nothing_even_if_the_process_goes_on() {
    for name in ["manager-with-input", "input"] {
        let terminal = Terminal::new();
        let mut program = terminal.run(name).await;
        program.signal("INT").await;
        assert!(program.outlives(Duration::from_secs(1)).await);
        program.close_input();
        program.exit().await.assert_code(0);
        assert_eq!(terminal.lines(), [""; 0]);
    }
}

#[tokio::test]
async fn sigterm_prints_nothing() {
    let terminal = Terminal::new();
    stop_slowly(terminal.run("server").await, "TERM").await;
    assert_eq!(terminal.lines(), [""; 0]);
}

#[tokio::test]
async fn nothing_is_printed_to_what_is_not_a_terminal() {
    let (mut file, mut errors) = (tempfile::tempfile().unwrap(), String::new());
    stop_slowly(Program::start_with_errors("server", file.try_clone().unwrap()).await, "INT").await;
    file.rewind().unwrap();
    file.read_to_string(&mut errors).unwrap();
    assert_eq!(errors, "");
}
