//! A TCP relay that stands for a real network: it delays both directions, and their closes too.
//!
//! Data that reaches a closed socket resets the connection, and the reset travels back like anything
//! else. Only 256 KiB are on the way at once, so the rest of a large response waits in its
//! sender's buffer, where a reset discards it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

const LARGEST_PACKET: usize = 8 * 1024;
const PACKETS_ON_THE_WAY: usize = 32;

/// It relays until it is dropped.
pub struct Relay {
    pub address: SocketAddr,
    network: Arc<Network>,
    accepting: JoinHandle<()>,
}

struct Network {
    server: SocketAddr,
    one_way: Duration,
    refusals: AtomicUsize,
    silenced: Notify,
}

enum Packet {
    Data(Vec<u8>),
    Fin,
    Reset,
}

/// A reset has arrived, which ends both directions.
struct WasReset;

impl Relay {
    pub async fn start(server: SocketAddr, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let network = Arc::new(Network {
            server,
            one_way: round_trip / 2,
            refusals: AtomicUsize::new(0),
            silenced: Notify::new(),
        });
        Self { address, accepting: tokio::spawn(accept(listener, network.clone())), network }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// How many connections have met a closed port. The relay had accepted them by then, so their
    /// clients see a reset where a real network would show a refusal.
    pub fn refusals(&self) -> usize {
        self.network.refusals.load(SeqCst)
    }

    /// The open connections carry nothing more and never close, as when a machine has vanished.
    /// New connections work.
    pub fn silence(&self) {
        self.network.silenced.notify_waiters();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: TcpListener, network: Arc<Network>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        connections.spawn(relay(client, network.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(mut client: TcpStream, network: Arc<Network>) {
    client.set_nodelay(true).unwrap();
    let mut server = None;
    let outcome = tokio::select! {
        outcome = carry(&mut client, &mut server, &network) => outcome,
        () = network.silenced.notified() => std::future::pending().await,
    };
    if outcome.is_err() {
        for socket in server.iter().chain([&client]) {
            // With no time to linger, a close is a reset. This fails if it has been reset already.
            let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
        }
    }
}

/// The caller keeps the server's socket, so that it stays open if this future is dropped.
async fn carry(
    client: &mut TcpStream,
    server: &mut Option<TcpStream>,
    network: &Network,
) -> Result<(), WasReset> {
    let (from_client, to_client) = client.split();
    let (upstream, arriving_upstream) = Line::new(network.one_way);
    let (downstream, arriving_downstream) = Line::new(network.one_way);

    // What the client sends first arrives together with its connection, as it does with TCP.
    let far_end = async {
        sleep(network.one_way).await;
        let Ok(connected) = connect(network.server).await else {
            network.refusals.fetch_add(1, SeqCst);
            downstream.send(Packet::Reset).await;
            return Ok(());
        };
        let (from_server, to_server) = server.insert(connected).split();
        tokio::try_join!(
            pick_up(from_server, &downstream),
            deliver(arriving_upstream, to_server, &downstream),
        )?;
        Ok(())
    };
    tokio::try_join!(
        pick_up(from_client, &upstream),
        far_end,
        deliver(arriving_downstream, to_client, &upstream),
    )?;
    Ok(())
}

async fn connect(server: SocketAddr) -> std::io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    // On loopback this buffer would grow to megabytes, all of which would count as delivered.
    socket.set_recv_buffer_size(128 * 1024)?;
    let stream = socket.connect(server).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// One direction of a connection.
struct Line {
    packets: mpsc::Sender<(Instant, Packet)>,
    delay: Duration,
}

/// The packets that are on a line, and when each arrives.
type Arrivals = mpsc::Receiver<(Instant, Packet)>;

impl Line {
    fn new(delay: Duration) -> (Self, Arrivals) {
        let (packets, arrivals) = mpsc::channel(PACKETS_ON_THE_WAY);
        (Self { packets, delay }, arrivals)
    }

    async fn send(&self, packet: Packet) {
        // The delay counts from when there is room. If the far end has gone, the packet is lost.
        if let Ok(room) = self.packets.reserve().await {
            room.send((Instant::now() + self.delay, packet));
        }
    }
}

async fn pick_up(mut from: ReadHalf<'_>, line: &Line) -> Result<(), WasReset> {
    let mut buffer = vec![0; LARGEST_PACKET];
    loop {
        match from.read(&mut buffer).await {
            Ok(0) => break line.send(Packet::Fin).await,
            Ok(length) => line.send(Packet::Data(buffer[..length].to_vec())).await,
            Err(_) => break line.send(Packet::Reset).await,
        }
    }
    Ok(())
}

async fn deliver(
    mut arrivals: Arrivals,
    mut to: WriteHalf<'_>,
    back: &Line,
) -> Result<(), WasReset> {
    while let Some((time, packet)) = arrivals.recv().await {
        sleep_until(time).await;
        match packet {
            Packet::Data(data) => {
                if to.write_all(&data).await.is_err() {
                    // A socket reports a reset only once, so `pick_up` may take it for a clean end.
                    back.send(Packet::Reset).await;
                    return Ok(());
                }
            }
            Packet::Fin => {
                let _ = to.shutdown().await;
                return Ok(());
            }
            Packet::Reset => return Err(WasReset),
        }
    }
    Ok(())
}
