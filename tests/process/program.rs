//! One of the programs in `signalled.rs` or `stuck.rs`, as a child process.

use std::net::SocketAddr;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::client::soon;
use crate::process::{command, send_signal};

/// The exit code of a process that `signal("TERM")` ends. On Windows that sends a Ctrl-C.
pub const ENDED_BY_TERM: i32 = if cfg!(windows) { 130 } else { 143 };

pub struct Program {
    child: Child,
    /// It is kept apart, because waiting for a child closes its input.
    input: Option<ChildStdin>,
    output: Lines<BufReader<ChildStdout>>,
    lines: Vec<String>,
}

pub struct Exit {
    pub status: ExitStatus,
    pub lines: Vec<String>,
}

impl Program {
    /// Returns when it is ready for a signal.
    pub async fn start(arguments: &str) -> Self {
        Self::spawn(command("signalled"), arguments).await
    }

    #[cfg(unix)]
    pub async fn start_in_a_pod(arguments: &str) -> Self {
        let mut command = command("signalled");
        command.env(crate::process::POD, "127.0.0.1");
        Self::spawn(command, arguments).await
    }

    /// Its standard error goes to `errors`.
    #[cfg(target_os = "linux")]
    pub async fn start_with_errors(arguments: &str, errors: impl Into<Stdio>) -> Self {
        let mut program = Self::launch(command("signalled"), arguments, errors.into());
        program.line_with("ready").await;
        program
    }

    /// One of the programs in `stuck.rs`. It returns at once.
    pub fn stuck(name: &str) -> Self {
        Self::launch(command("stuck"), name, Stdio::null())
    }

    async fn spawn(command: Command, arguments: &str) -> Self {
        let mut program = Self::launch(command, arguments, Stdio::null());
        program.line_with("ready").await;
        program
    }

    fn launch(mut command: Command, arguments: &str, errors: Stdio) -> Self {
        command.args(arguments.split(' ')).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(errors).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { input: child.stdin.take(), child, output, lines: Vec::new() }
    }

    pub fn address(&self) -> SocketAddr {
        let address = self.lines.iter().find_map(|line| line.strip_prefix("listening on http://"));
        address.unwrap().parse().unwrap()
    }

    pub async fn line(&mut self) -> String {
        self.line_with("").await
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub async fn outlives(&mut self, time: Duration) -> bool {
        tokio::time::sleep(time).await;
        self.child.try_wait().unwrap().is_none()
    }

    /// Reads on to the next line that has this text.
    pub async fn line_with(&mut self, text: &str) -> String {
        while let Some(line) = soon(self.output.next_line()).await.unwrap() {
            self.lines.push(line.clone());
            if line.contains(text) {
                return line;
            }
        }
        panic!("it ended with no {text:?}: {:#?}", self.lines);
    }

    /// Returns a time just before the signal.
    pub async fn signal(&self, name: &str) -> Instant {
        let before = Instant::now();
        send_signal(&self.child, name).await;
        before
    }

    /// Waits first, because signals within 100 ms count as one.
    pub async fn signal_again(&mut self, name: &str) -> Instant {
        tokio::time::sleep(Duration::from_millis(300)).await;
        assert_eq!(self.child.try_wait().unwrap(), None, "{:#?}", self.lines);
        self.signal(name).await
    }

    pub async fn exit(mut self) -> Exit {
        while let Some(line) = soon(self.output.next_line()).await.unwrap() {
            self.lines.push(line);
        }
        Exit { status: soon(self.child.wait()).await.unwrap(), lines: self.lines }
    }
}

impl Exit {
    pub fn has(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line.contains(text))
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) {
        assert_eq!(self.status.code(), Some(code), "{:#?}", self.lines);
    }
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
