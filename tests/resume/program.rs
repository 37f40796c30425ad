//! A child process, its output and its signals.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::client::soon;
use crate::process::{command, send_signal};

pub struct Program {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(example: &str, arguments: &[&str]) -> Self {
        let mut command = command(example);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Starts the `grpc` example, and returns the address that it listens on.
    pub async fn ticker(address: &str, hand_over: &str) -> (Self, String) {
        let arguments = ["--listen", address, "--grace", "0", "--hand-over", hand_over];
        let mut server = Self::start("grpc", &arguments);
        let address = server.line().await.strip_prefix("listening on http://").unwrap().to_owned();
        (server, address)
    }

    pub async fn line(&mut self) -> String {
        soon(self.output.next_line()).await.unwrap().expect("the program has ended")
    }

    pub async fn signal(&self, name: &str) {
        send_signal(&self.child, name).await;
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        soon(self.child.wait()).await.unwrap().code()
    }
}
