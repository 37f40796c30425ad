//! The pieces of work that several benchmarks share.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::contenders::Contender;

/// Reference-counted, as a runtime's is.
pub fn waker() -> Waker {
    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            std::hint::black_box(self);
        }
    }

    Arc::new(Task).into()
}

pub fn two_workers() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap()
}

/// Returns when each of the tasks is parked on a stream of its own.
pub async fn park_tasks(contender: &impl Contender, tasks: usize) -> Vec<JoinHandle<()>> {
    let (parking, mut all_parked) = tokio::sync::mpsc::channel::<()>(1);
    let spawn = |_| {
        let (stream, parking) = (contender.track(stream::pending()), parking.clone());
        tokio::spawn(async move {
            let mut stream = pin!(stream);
            assert!(futures::poll!(stream.next()).is_pending());
            drop(parking);
            while stream.next().await.is_some() {}
        })
    };
    let tasks = (0..tasks).map(spawn).collect();
    drop(parking);
    all_parked.recv().await;
    tasks
}

/// The time from the order to stop until every task has seen its stream end.
pub fn shut_down<C: Contender>(runtime: &Runtime, tasks: usize) -> Duration {
    runtime.block_on(async {
        let contender = C::new();
        let mut tasks = park_tasks(&contender, tasks).await;
        let began = Instant::now();
        contender.stop();
        // By reference, so that freeing the tasks is not timed.
        for task in &mut tasks {
            task.await.unwrap();
        }
        began.elapsed()
    })
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
