//! What the example servers say about a bad command line.

use crate::process::command;

const SERVERS: [&str; 3] = ["sse", "grpc", "operator"];

async fn failure(example: &str, flags: &[&str]) -> String {
    let admin = (example == "operator").then_some("--listen-admin=127.0.0.1:0");
    let output = command(example).args(flags).args(admin).output().await.unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{flags:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn help_names_every_flag() {
    for example in SERVERS {
        let output = command(example).arg("--help").output().await.unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success());
        for flag in ["--listen", "--grace", "--spread", "--flush", "--ready-delay"] {
            assert!(help.contains(flag), "{example} {flag}");
        }
    }
}

#[tokio::test]
async fn a_bad_flag_is_named() {
    for example in SERVERS {
        for value in ["soon", "-1", "NaN", "inf", "1e99", "", "1,5"] {
            let error = failure(example, &["--grace", value]).await;
            assert!(error.contains("--grace") && error.contains("number of seconds"), "{error}");
        }
        assert!(failure(example, &["--grase", "1"]).await.contains("--grase"));
        assert!(failure(example, &["--listen", "3000"]).await.contains("cannot listen on 3000"));
    }
}

#[tokio::test]
async fn a_busy_port_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let in_use = std::net::TcpListener::bind(address).unwrap_err();
    for example in SERVERS {
        let error = failure(example, &["--listen", &address.to_string()]).await;
        assert!(error.contains(&format!("cannot listen on {address}: {in_use}")), "{error}");
    }
}
