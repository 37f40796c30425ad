//! Subscribers to the gRPC example, while its processes are replaced and killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::TryStreamExt;
use stream_shutdown::{BoxError, client};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};

use crate::client::{dead_address, soon};
use crate::program::Program;
use crate::ticker::proto::TicksRequest;
use crate::ticker::proto::ticker_client::TickerClient;

const SUBSCRIBERS: usize = 1000;

/// No outgoing connection has this address, so none can take the port during a restart.
const RESTARTABLE: &str = "127.0.0.2:0";

#[derive(Default)]
struct Crowd {
    /// How many servers have been stopped.
    round: AtomicUsize,
    /// For each stream that has given two ticks, its round and its hand-over address.
    arrivals: watch::Sender<Vec<(usize, Option<String>)>>,
    /// Each hand-over address that was tried.
    followed: watch::Sender<Vec<String>>,
}

impl Crowd {
    /// With no shared channel, it makes a connection of its own each time.
    async fn subscribe(&self, url: &str, shared: &Option<Channel>) -> Result<(), BoxError> {
        let open = |after, hand_over: Option<String>| async move {
            self.followed.send_modify(|followed| followed.extend(hand_over.clone()));
            let mut client = match (&hand_over, shared) {
                (Some(other), _) => TickerClient::new(self.channel_to(other)?),
                (None, Some(channel)) => TickerClient::new(channel.clone()),
                (None, None) => TickerClient::connect(url.to_owned()).await?,
            };
            let request = TicksRequest { after, every_ms: Some(250), ..Default::default() };
            let ticks = client.ticks(request).await?.into_inner();
            let arrival = (self.round.load(SeqCst), hand_over);
            Ok(ticks.inspect_ok(move |tick| {
                if tick.id == after + 2 {
                    self.arrivals.send_modify(|arrivals| arrivals.push(arrival.clone()));
                }
            }))
        };
        let mut ticks = client::resume(0, open, |after, tick| *after = tick.id)
            .follow_hand_over(|_| true)
            .max_wait(Duration::from_secs(2))
            .max_retries(100);
        for expected in 1.. {
            let tick = ticks.try_next().await?.ok_or("an endless stream looked complete")?;
            assert_eq!(tick.id, expected);
        }
        Ok(())
    }

    fn channel_to(&self, url: &str) -> Result<Channel, BoxError> {
        Ok(Endpoint::from_shared(url.to_owned())?.connect_lazy())
    }

    async fn all_arrive_at(&self, hand_over: Option<&str>) {
        let wanted = (self.round.load(SeqCst), hand_over.map(str::to_owned));
        let mut arrivals = self.arrivals.subscribe();
        let arrived = soon(arrivals.wait_for(|arrivals| arrivals.len() >= SUBSCRIBERS)).await;
        assert_eq!(*arrived.unwrap(), vec![wanted; SUBSCRIBERS]);
        self.arrivals.send_replace(Vec::new());
    }

    async fn stop(&self, mut server: Program, signal: &str) -> Option<i32> {
        self.round.fetch_add(1, SeqCst);
        server.signal(signal).await;
        server.exit_code().await
    }
}

#[tokio::test]
async fn a_thousand_subscribers_see_every_tick_once_across_restarts_hand_overs_and_a_kill() {
    let (mut server, address) = Program::ticker(RESTARTABLE, "").await;
    let (_successor, successor) = Program::ticker("127.0.0.1:0", "").await;
    let (_reserved, dead) = dead_address();
    let [url, successor] = [&address, &successor].map(|address| format!("http://{address}"));

    let (crowd, mut subscribers) = (Arc::new(Crowd::default()), JoinSet::new());
    let channels: Vec<_> = (0..10).map(|_| crowd.channel_to(&url).unwrap()).collect();
    for n in 0..SUBSCRIBERS {
        let (crowd, url, shared) = (crowd.clone(), url.clone(), channels.get(n % 20).cloned());
        subscribers.spawn(async move { crowd.subscribe(&url, &shared).await });
    }

    let deploy = async {
        // How each server is stopped, and whom the next one will hand over to.
        let steps = [("TERM", ""), ("TERM", &*dead), ("TERM", ""), ("KILL", &*successor)];
        for (signal, hand_over) in steps {
            crowd.all_arrive_at(None).await;
            assert_eq!(crowd.stop(server, signal).await, (signal == "TERM").then_some(0));
            (server, _) = Program::ticker(&address, hand_over).await;
        }
        crowd.all_arrive_at(None).await;
        assert_eq!(crowd.followed.send_replace(Vec::new()), vec![dead.clone(); SUBSCRIBERS]);

        assert_eq!(crowd.stop(server, "TERM").await, Some(0));
        crowd.all_arrive_at(Some(&successor)).await;
    };
    tokio::select! {
        () = deploy => {}
        ended = subscribers.join_next() => panic!("a subscriber ended: {ended:?}"),
    }
}

#[tokio::test]
async fn the_example_subscriber_carries_on_after_a_kill_and_a_hand_over() {
    let (_successor, successor) = Program::ticker("127.0.0.1:0", "").await;
    let (mut server, address) = Program::ticker(RESTARTABLE, "").await;
    let [url, successor] = [&address, &successor].map(|address| format!("http://{address}"));
    let mut subscriber =
        Program::start("grpc-subscriber", &["--server", &url, "--trust", &successor]);
    let mut ids = 1..;
    // More than can have been printed while a server was stopping.
    let mut read_on = async || {
        for id in ids.by_ref().take(20) {
            assert_eq!(subscriber.line().await, format!("tick {id}"));
        }
    };

    read_on().await;
    server.signal("KILL").await;
    assert_eq!(server.exit_code().await, None);
    (server, _) = Program::ticker(&address, &successor).await;
    read_on().await;
    server.signal("TERM").await;
    assert_eq!(server.exit_code().await, Some(0));
    read_on().await;
}
