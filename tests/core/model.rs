//! Random sequences of operations, against a model that keeps time in whole seconds.

use fastrand::Rng;
use stream_shutdown::{ControlError, Reason, ShutdownManager, Stage, Tracked};

use crate::support::{Step::*, *};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stop {
    Drain,
    Shutdown,
    Force,
}

/// A stop, when it began, and its deadline.
type Order = (Stop, u64, u64);

struct Scope {
    real: ShutdownManager,
    parent: Option<usize>,
    own_grace: Option<u64>,
    grace: u64,
    order: Option<Order>,
    /// Finished, dropped, closed and refused, in and below it, since it began to drain.
    counts: [u64; 4],
}

struct Stream {
    real: Tracked<Source>,
    feed: Feed,
    task: Task,
    is_parked: bool,
    scope: usize,
    length: u32,
    taken: u32,
    is_finite: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Owes(Reason),
    Done,
}

#[derive(Default)]
struct Model {
    now: u64,
    scopes: Vec<Scope>,
    streams: Vec<Stream>,
}

fn stricter(one: Option<Order>, other: Option<Order>) -> Option<Order> {
    let (Some(a), Some(b)) = (one, other) else { return one.or(other) };
    Some((if a.0 > b.0 { a.0 } else { b.0 }, a.1.min(b.1), a.2.min(b.2)))
}

impl Model {
    fn in_force(&self, scope: usize) -> Option<Order> {
        let Scope { parent, own_grace, order, .. } = self.scopes[scope];
        let above = parent.and_then(|parent| self.in_force(parent));
        let clip = |(stop, began, end): Order| {
            (stop, began, own_grace.map_or(end, |grace| end.min(began + grace)))
        };
        stricter(order, above.map(clip))
    }

    fn lineage(&self, scope: usize) -> Vec<usize> {
        std::iter::successors(Some(scope), |&scope| self.scopes[scope].parent).collect()
    }

    fn count(&mut self, scope: usize, column: usize) {
        for scope in self.lineage(scope) {
            self.scopes[scope].counts[column] += u64::from(self.in_force(scope).is_some());
        }
    }

    fn add_scope(&mut self, parent: Option<usize>, own_grace: Option<u64>) {
        let above = parent.map(|parent| &self.scopes[parent]);
        let mut builder = above.map_or_else(ShutdownManager::builder, |it| it.real.scope("scope"));
        if let Some(grace) = own_grace {
            builder = builder.grace_period(secs(grace));
        }
        let grace = own_grace.or(above.map(|it| it.grace)).unwrap_or(0);
        let real = builder.build();
        self.scopes.push(Scope { real, parent, own_grace, grace, order: None, counts: [0; 4] });
    }

    fn track(&mut self, scope: usize, length: u32, is_finite: bool) {
        let (source, feed) = source();
        (0..length).for_each(|item| feed.send(item));
        if is_finite {
            feed.end();
        }
        let mut state = State::Open;
        if self.in_force(scope).is_some() {
            state = State::Owes(Reason::Refused);
            self.count(scope, 3);
        }
        let (real, task) = (self.scopes[scope].real.track(source), Task::new());
        let (is_parked, taken) = (false, 0);
        let stream = Stream { real, feed, task, is_parked, scope, length, taken, is_finite, state };
        self.streams.push(stream);
    }

    fn poll(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        let (scope, was_open) = (stream.scope, stream.state == State::Open);
        let expected = match stream.state {
            State::Open if stream.taken < stream.length => Item(stream.taken),
            State::Open if !stream.is_finite => Waits,
            State::Open | State::Done => End,
            State::Owes(reason) => Error(reason),
        };
        assert_eq!(stream.real.step_with(&stream.task.waker), expected);
        match expected {
            Item(_) => stream.taken += 1,
            Waits => stream.is_parked = true,
            Error(_) | End => stream.state = State::Done,
        }
        if was_open && expected == End {
            self.count(scope, 0);
        }
    }

    fn drop_stream(&mut self, index: usize) {
        let stream = self.streams.swap_remove(index);
        if stream.state == State::Open {
            self.count(stream.scope, 1);
        }
    }

    fn order(&mut self, scope: usize, stop: Stop, grace: u64) {
        let order = &mut self.scopes[scope].order;
        *order = stricter(*order, Some((stop, self.now, self.now + grace)));
    }

    fn resume(&mut self, scope: usize) {
        let parent = self.scopes[scope].parent;
        let expected = if self.in_force(scope).is_some_and(|order| order.0 > Stop::Drain) {
            Err(ControlError::ShutDown)
        } else if parent.is_some_and(|parent| self.in_force(parent).is_some()) {
            Err(ControlError::ParentDraining)
        } else {
            self.scopes[scope].order = None;
            Ok(())
        };
        assert_eq!(self.scopes[scope].real.resume(), expected);
    }

    fn close_what_is_due(&mut self) {
        for index in 0..self.streams.len() {
            let Stream { scope, state, .. } = self.streams[index];
            let Some((stop, _, deadline)) = self.in_force(scope) else { continue };
            if state == State::Open && deadline <= self.now {
                let reason = if stop == Stop::Force { Reason::Forced } else { Reason::Closed };
                let stream = &mut self.streams[index];
                stream.state = State::Owes(reason);
                assert_eq!(stream.task.wakes(), usize::from(stream.is_parked));
                self.count(scope, 2);
            }
        }
    }

    fn check(&mut self, index: usize) {
        let (mut open, mut held) = (0, 0);
        for stream in self.streams.iter().filter(|it| self.lineage(it.scope).contains(&index)) {
            let is_held = !matches!(stream.state, State::Done | State::Owes(Reason::Refused));
            assert_eq!(stream.feed.is_dropped(), !is_held);
            open += u64::from(stream.state == State::Open);
            held += u64::from(is_held);
        }
        let stage = match self.in_force(index) {
            None => Stage::Running,
            Some(_) if open > 0 => Stage::Draining,
            Some((Stop::Drain, ..)) => Stage::Drained,
            Some(_) => Stage::Stopped,
        };
        let scope = &mut self.scopes[index];
        if stage == Stage::Running {
            scope.counts = [0; 4];
        }
        let (report, [finished, dropped, closed, refused]) = (scope.real.report(), scope.counts);
        assert_eq!((report.stage(), report.counts().open()), (stage, open));
        assert_eq!(counts(&report), [finished, dropped, closed, refused, held]);
        assert_eq!(poll(&mut scope.real.closed()).is_ready(), stage == Stage::Stopped);
        assert_eq!(poll(&mut Box::pin(scope.real.released())).is_ready(), held == 0);
    }

    async fn act(&mut self, rng: &mut Rng) {
        let scope = rng.usize(..self.scopes.len());
        let (real, grace) = (self.scopes[scope].real.clone(), self.scopes[scope].grace);
        let stream = rng.choice(0..self.streams.len());
        match (rng.u8(..100), stream) {
            (0..25, Some(stream)) => self.poll(stream),
            (25..32, Some(stream)) => self.drop_stream(stream),
            (..60, _) => self.track(scope, rng.u32(..3), rng.bool()),
            (60..65, _) => self.add_scope(Some(scope), rng.bool().then(|| rng.u64(..5))),
            (65..69, _) => {
                real.drain();
                self.order(scope, Stop::Drain, grace);
            }
            (69..72, _) => {
                let grace = rng.u64(..5);
                real.drain_within(secs(grace));
                self.order(scope, Stop::Drain, grace);
            }
            (72..86, _) => self.resume(scope),
            (86, _) => {
                real.shutdown();
                self.order(scope, Stop::Shutdown, grace);
            }
            (87, _) => {
                real.force();
                self.order(scope, Stop::Force, 0);
            }
            _ => {
                pass(secs(1)).await;
                self.now += 1;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn random_sequences_agree_with_the_model() {
    for seed in 0..300 {
        let _name_the_seed = OnDrop(|| {
            if std::thread::panicking() {
                eprintln!("seed {seed}");
            }
        });
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
        model.add_scope(None, Some(rng.u64(..5)));
        for _ in 0..80 {
            // The checks poll by hand, so they must not find the task's budget spent.
            tokio::task::yield_now().await;
            model.act(&mut rng).await;
            model.close_what_is_due();
            (0..model.scopes.len()).for_each(|scope| model.check(scope));
        }
    }
}
