//! Runs the examples as a user would.

use std::env;
use std::env::consts::EXE_EXTENSION;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::client::soon;

pub const TOKEN: &str = "a-token-for-tests";

/// If the tests run in a Kubernetes pod, this variable would delay the stop of their processes.
pub const POD: &str = "KUBERNETES_SERVICE_HOST";

#[cfg(windows)]
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

/// The directory of the examples. They are built here, since running one test target alone does not
/// build them. Where cargo cannot be called, as under Wine, `BUILT_EXAMPLES` names the directory.
static EXAMPLES: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("BUILT_EXAMPLES").map_or_else(build_examples, PathBuf::from));

fn build_examples() -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--all-features", "--examples", "--message-format=json"]);
    // Build scripts watch these, so passing on the test's own would rebuild dependencies.
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        cargo.env_remove(name);
    }
    let build = cargo.env_remove("CARGO_MANIFEST_DIR").output().unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>();
    let example = messages.flatten().find(|message| message["executable"].is_string()).unwrap();
    Path::new(example["executable"].as_str().unwrap()).parent().unwrap().to_owned()
}

pub fn command(example: &str) -> Command {
    let mut command = Command::new(EXAMPLES.join(example).with_extension(EXE_EXTENSION));
    command.env("OPERATOR_TOKEN", TOKEN).env_remove(POD).kill_on_drop(true);
    // This flag gives it a hidden console of its own, so that a Ctrl-C reaches nothing else.
    #[cfg(windows)]
    command.creation_flags(CREATE_NO_WINDOW);
    command
}

/// Sends the signal with this name, such as `TERM`.
#[cfg(unix)]
pub async fn send_signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

/// Windows has no signals, so a Ctrl-C stands for either of the two that ask for a stop.
#[cfg(windows)]
pub async fn send_signal(child: &Child, name: &str) {
    assert!(matches!(name, "INT" | "TERM"), "SIG{name} needs a Unix");
    let sent = command("ctrl-c").arg(child.id().unwrap().to_string()).output().await.unwrap();
    assert!(sent.status.success(), "{sent:?}");
}

pub struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    pub address: SocketAddr,
    signalled: Option<Instant>,
}

pub struct Exit {
    pub code: Option<i32>,
    pub report: String,
    pub since_signal: Duration,
}

impl Process {
    pub async fn start(example: &str, flags: &str) -> Self {
        let mut command = command(example);
        command.args(["--listen", "127.0.0.1:0"]).args(flags.split_whitespace());
        Self::spawn(command).await
    }

    pub async fn spawn(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let address = read_address(&mut output).await;
        Self { child, output, address, signalled: None }
    }

    /// For a server that has a second port.
    pub async fn next_address(&mut self) -> SocketAddr {
        read_address(&mut self.output).await
    }

    pub async fn signal(&mut self, name: &str) {
        if self.signalled.is_some() {
            // Signals within 100 ms count as one.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.signalled.get_or_insert_with(Instant::now);
        send_signal(&self.child, name).await;
    }

    pub async fn exit(mut self) -> Exit {
        let code = soon(self.child.wait()).await.unwrap().code();
        let since_signal = self.signalled.unwrap().elapsed();
        let mut report = String::new();
        while let Some(line) = self.output.next_line().await.unwrap() {
            report = line;
        }
        Exit { code, report, since_signal }
    }
}

async fn read_address(output: &mut Lines<BufReader<ChildStdout>>) -> SocketAddr {
    let line = soon(output.next_line()).await.unwrap().unwrap();
    line.split_once("://").unwrap().1.parse().unwrap()
}
