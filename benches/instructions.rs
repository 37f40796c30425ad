//! Counts the instructions that a request costs its server, beside plain axum and tonic. Unlike
//! rates, the counts repeat on a busy machine. It needs valgrind.
//!
//! Each server runs in a second process under callgrind, once for a few requests and once for many,
//! so that starting and stopping cancel out. The profile of the longer run is left in the target
//! directory, for `callgrind_annotate`.

#[path = "support/servers.rs"]
mod servers;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::{env, fs, io, thread};

use http_body_util::BodyExt;
use stream_shutdown::ShutdownManager;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use self::servers::{GrpcClient, proto};

const FEW: u64 = 200;
const MANY: u64 = 2200;

/// What Chromium sends for a page.
const BROWSER: &str = "Connection: keep-alive\r\n\
    sec-ch-ua: \"Chromium\";v=\"156\", \"Not?A_Brand\";v=\"24\"\r\n\
    sec-ch-ua-mobile: ?0\r\n\
    sec-ch-ua-platform: \"Linux\"\r\n\
    Upgrade-Insecure-Requests: 1\r\n\
    User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
    Chrome/156.0.0.0 Safari/537.36\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,\
    image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7\r\n\
    Sec-Fetch-Site: none\r\n\
    Sec-Fetch-Mode: navigate\r\n\
    Sec-Fetch-User: ?1\r\n\
    Sec-Fetch-Dest: document\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\n\
    Accept-Language: en-US,en;q=0.9\r\n";

/// Sends this many requests, one after the other, on one connection.
type Client = fn(SocketAddr, u64);

fn main() {
    if let [_, serve, framework, side] = &Vec::from_iter(env::args())[..]
        && serve == "serve"
    {
        return runtime().block_on(run_server(framework, side == "ours"));
    }
    let cases: [(&str, &str, Client); 3] = [
        ("get", "axum", |address, count| get(address, "", count)),
        ("browser-get", "axum", |address, count| get(address, BROWSER, count)),
        ("call", "tonic", |address, count| runtime().block_on(call(address, count))),
    ];
    println!("{:<12} {:>8} {:>8} {:>8}", "", "plain", "ours", "more");
    for (name, framework, client) in cases {
        let [plain, ours] = ["plain", "ours"].map(|side| {
            let profile = format!("{}/callgrind.{name}.{side}", env!("CARGO_TARGET_TMPDIR"));
            let [few, many] = [FEW, MANY].map(|count| {
                instructions(&profile, [framework, side], |address| client(address, count))
            });
            ((many - few) / (MANY - FEW)) as i64
        });
        println!("{name:<12} {plain:>8} {ours:>8} {:>8}", ours - plain);
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Prints its address, and serves until its input is closed.
async fn run_server(framework: &str, is_ours: bool) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    thread::spawn(|| {
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        std::process::exit(0);
    });
    let streams = is_ours.then(ShutdownManager::close_immediately);
    match framework {
        "axum" => servers::axum(listener, streams.as_ref()).await,
        _ => servers::tonic(listener, streams.as_ref()).await,
    };
}

/// All that a server executes, from its start until `client` has finished with it.
fn instructions(profile: &str, server: [&str; 2], client: impl Fn(SocketAddr)) -> u64 {
    let mut process = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", &format!("--callgrind-out-file={profile}")])
        .arg(env::current_exe().unwrap())
        .arg("serve")
        .args(server)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("this benchmark needs valgrind");
    let address = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    client(address.parse().unwrap());
    // Waiting closes its input.
    assert!(process.wait().unwrap().success());
    let profile = fs::read_to_string(profile).unwrap();
    profile.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap().parse().unwrap()
}

fn get(address: SocketAddr, headers: &str, count: u64) {
    let request = format!("GET / HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n");
    let (mut tcp, mut buffer) = (TcpStream::connect(address).unwrap(), [0; 1024]);
    for _ in 0..count {
        tcp.write_all(request.as_bytes()).unwrap();
        let length = tcp.read(&mut buffer).unwrap();
        assert!(buffer[..length].ends_with(b"hello"));
        pause();
    }
}

async fn call(address: SocketAddr, count: u64) {
    let mut client = GrpcClient::connect(address).await;
    for _ in 0..count {
        let note = proto::Note { text: "hello".into(), delay_ms: 0 };
        let reply = client.call("Echo", note).await.into_body().collect().await.unwrap();
        assert_eq!(reply.trailers().unwrap()["grpc-status"], "0");
        pause();
    }
}

/// Lets the server go back to sleep, so that every request wakes it in the same way.
fn pause() {
    thread::sleep(std::time::Duration::from_millis(1));
}
