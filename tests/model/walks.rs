//! Random walks through every operation, with each answer checked.

use std::ops::Range;

use spile::{Action, Bucket, Clock, Decision, Limit, Limiter, Lineage, Operation, Terms};

use crate::draw::Draw;
use crate::ideal::Ideal;

const STEPS: usize = 60;
const KEYS: [&[u8]; 3] = [b"", b"\0", b"alice"];
/// A limiter remembers this many earlier limits.
const MOST_CHANGES: usize = 7;

fn follow(ideal: &mut Ideal, action: Action, decision: Decision, seed: u64) {
    if let Err(fault) = ideal.follow(action, decision) {
        panic!("seed {seed}: {action:?} gave {decision:?}: {fault}");
    }
}

#[test]
fn a_keyless_bucket_follows_the_model() {
    for seed in 0..500 {
        let mut draw = Draw::new(seed);
        let mut bucket = Bucket::with_clock(draw.limit(), Clock::Manual);
        let mut ideal = Ideal::new(bucket.limit());
        let mut now_ns = draw.first_time();
        for _ in 0..STEPS {
            bucket.set_time(now_ns).unwrap();
            ideal.set_time(now_ns);
            if seed % 4 > 1 && draw.rng.u8(0..8) == 0 {
                bucket.set_limit(draw.limit());
                ideal.set_limit(bucket.limit());
            }
            let action = draw.action(&bucket.limit());
            follow(&mut ideal, action, bucket.apply(action), seed);
            now_ns = draw.next_time(now_ns, &bucket.limit());
        }
    }
}

/// A limiter, and an ideal bucket for each key under its own limit and under each of two others.
struct Walk {
    seed: u64,
    draw: Draw,
    limiter: Limiter,
    /// If there is one, it stands in for the limiter's own limit.
    lineage: Option<Lineage>,
    ideals: Vec<Ideal>,
    /// Every limit so far, those for single calls first.
    limits: Vec<Limit>,
    now_ns: u64,
}

const PER_CALL: usize = 2;

impl Walk {
    fn new(seed: u64, store: &str) -> Self {
        let mut draw = Draw::new(seed);
        let mut limits = Vec::new();
        for _ in 0..=PER_CALL {
            limits.push(unused_limit(&mut draw, &limits));
        }
        let builder = Limiter::builder(limits[PER_CALL]).clock(Clock::Manual);
        let builder = builder.store(store).name(seed.to_string());
        Self {
            seed,
            limiter: builder.capacity(50_000).build().unwrap(),
            lineage: None,
            ideals: (limits
                .iter()
                .flat_map(|&limit| KEYS.map(|_| Ideal::new(limit))))
            .collect(),
            limits,
            now_ns: draw.first_time(),
            draw,
        }
    }

    fn own(&self) -> Range<usize> {
        PER_CALL * KEYS.len()..self.ideals.len()
    }

    fn run(mut self, mut step: impl FnMut(&mut Self)) {
        for _ in 0..STEPS {
            self.limiter.set_time(self.now_ns).unwrap();
            for ideal in &mut self.ideals {
                ideal.set_time(self.now_ns);
            }
            step(&mut self);
            let pace = self.ideals[self.own().start].limit();
            self.now_ns = self.draw.next_time(self.now_ns, &pace);
        }
    }

    /// Calls `apply` with an operation for each `(bucket, action)`.
    fn with_operations<T>(
        &self,
        calls: &[(usize, Action)],
        apply: impl FnOnce(&[Operation<'_>], &mut [Decision]) -> T,
    ) -> (T, Vec<Decision>) {
        let limits: Vec<_> = self.ideals.iter().map(Ideal::limit).collect();
        let operation = |&(bucket, action): &(usize, Action)| Operation {
            key: KEYS[bucket % KEYS.len()],
            action,
            terms: match &self.lineage {
                _ if !self.own().contains(&bucket) => Terms::Limit(&limits[bucket]),
                Some(lineage) => Terms::Lineage(lineage),
                // The limiter's own limit means the same when it is given for one call.
                None if self.now_ns.is_multiple_of(3) => Terms::Limit(&limits[bucket]),
                None => Terms::Default,
            },
        };
        let operations: Vec<_> = calls.iter().map(operation).collect();
        let mut decisions = vec![Decision::default(); calls.len()];
        (apply(&operations, &mut decisions), decisions)
    }

    fn draw_calls(
        &mut self,
        count: usize,
        action: fn(&mut Draw, &Limit) -> Action,
    ) -> Vec<(usize, Action)> {
        let mut call = |_| {
            let from = self.draw.rng.choice([0, self.own().start]).unwrap();
            let bucket = self.draw.rng.usize(from..self.ideals.len());
            (bucket, action(&mut self.draw, &self.ideals[bucket].limit()))
        };
        (0..count).map(&mut call).collect()
    }

    fn each(&mut self, count: usize) {
        let calls = self.draw_calls(count, Draw::action);
        let (_, decisions) =
            self.with_operations(&calls, |operations, decisions| match operations {
                [operation] => decisions[0] = self.limiter.apply(*operation),
                _ => self.limiter.apply_each(operations, decisions),
            });
        for ((bucket, action), decision) in calls.into_iter().zip(decisions) {
            follow(&mut self.ideals[bucket], action, decision, self.seed);
        }
    }

    /// Says whether it was granted.
    fn all_or_nothing(&mut self) -> bool {
        let count = self.draw.rng.usize(1..=4);
        let calls = self.draw_calls(count, Draw::demand);
        let (denied_by, decisions) = self.with_operations(&calls, |all, decisions| {
            self.limiter.apply_all(all, decisions)
        });

        for (index, &(bucket, _)) in calls.iter().enumerate() {
            let same = || calls.iter().filter(|call| call.0 == bucket);
            let (cost, max_wait_ns) = sum(same().map(|call| call.1));
            let is_first = calls.iter().position(|call| call.0 == bucket) == Some(index);
            let (action, decision) = (Action::Reserve { cost, max_wait_ns }, decisions[index]);
            assert!(decision.allowed() || denied_by.is_some());
            if denied_by.is_some() {
                assert_eq!(decision.taken(), 0, "seed {}", self.seed);
            }
            if is_first && (denied_by.is_none() || !decision.allowed()) {
                follow(&mut self.ideals[bucket], action, decision, self.seed);
            }
        }
        if let Some(index) = denied_by {
            let wait = |each: &Decision| each.retry_after().map_or(u128::MAX, |it| it.as_nanos());
            let longest = decisions
                .iter()
                .filter(|each| !each.allowed())
                .map(wait)
                .max();
            assert_eq!(Some(wait(&decisions[index])), longest, "seed {}", self.seed);
        }
        denied_by.is_none()
    }

    /// On a private table a limit may come back. On a shared one a key then keeps the larger debt.
    fn sometimes_change_limit(&mut self, may_come_back: bool) {
        let earlier = &self.limits[PER_CALL..];
        if earlier.len() > MOST_CHANGES || self.draw.rng.u8(0..6) > 0 {
            return;
        }
        let limit = match may_come_back && self.draw.rng.bool() {
            true => *self.draw.rng.choice(earlier).unwrap(),
            false => unused_limit(&mut self.draw, &self.limits),
        };
        self.limits.push(limit);
        match &mut self.lineage {
            Some(lineage) => *lineage = self.limiter.succeed(lineage, limit),
            None => self.limiter.set_limit(limit),
        }
        for bucket in self.own() {
            self.ideals[bucket].set_limit(limit);
        }
    }
}

fn unused_limit(draw: &mut Draw, used: &[Limit]) -> Limit {
    let mut limits = std::iter::repeat_with(|| draw.limit());
    limits.find(|limit| !used.contains(limit)).unwrap()
}

/// The cost and the longest wait of several demands on one bucket.
fn sum(demands: impl Iterator<Item = Action>) -> (u64, u64) {
    demands.fold((0, u64::MAX), |(sum, least), demand| match demand {
        Action::Check { cost } => (cost.saturating_add(sum), 0),
        Action::Reserve { cost, max_wait_ns } => (cost.saturating_add(sum), least.min(max_wait_ns)),
        other => panic!("{other:?} is no demand"),
    })
}

#[test]
fn every_action_follows_the_model() {
    for seed in 1000..1400 {
        Walk::new(seed, "memory").run(|walk| walk.each(1));
    }
}

#[test]
fn a_batch_is_its_operations_in_order() {
    for seed in 2000..2016 {
        Walk::new(seed, "memory").run(|walk| {
            let count = walk.draw.up_to(100) as usize;
            walk.each(count);
        });
    }
}

#[test]
fn check_all_takes_from_every_bucket_or_from_none() {
    let mut answers = [0, 0];
    for seed in 3000..3200 {
        Walk::new(seed, "memory").run(|walk| {
            answers[usize::from(walk.all_or_nothing())] += 1;
            walk.each(1);
        });
    }
    assert!(answers.iter().all(|&count| count > 1000), "{answers:?}");
}

#[test]
fn spent_tokens_carry_through_a_chain_of_limits() {
    for seed in 4000..4400 {
        Walk::new(seed, "memory").run(|walk| {
            walk.sometimes_change_limit(true);
            if walk.draw.rng.u8(0..4) == 0 {
                walk.all_or_nothing();
            }
            walk.each(1);
        });
    }
}

#[test]
fn spent_tokens_carry_through_a_chain_of_limits_in_a_file() {
    for seed in 5000..5200 {
        let folder = tempfile::tempdir().unwrap();
        let mut walk = Walk::new(seed, folder.path().join("table").to_str().unwrap());
        if seed % 4 > 1 {
            walk.lineage = Some(Lineage::new(walk.limiter.limit()));
        }
        walk.run(|walk| {
            walk.sometimes_change_limit(false);
            walk.each(1);
        });
    }
}
