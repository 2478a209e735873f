//! Times contenders with criterion, and prints each row for `benches/report.py`.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};

/// Requests in one pass.
pub const PASS: usize = 1_000_000;

/// Runs one pass of requests, and says how long the part that counts took.
pub type Pass<'a> = Box<dyn FnMut() -> Duration + 'a>;

pub type Peer<'a> = (&'static str, Pass<'a>);

pub struct Harness {
    criterion: Criterion,
    filters: Vec<String>,
}

impl Harness {
    pub fn new() -> Self {
        let criterion = Criterion::default()
            .sample_size(10)
            .nresamples(2000)
            .warm_up_time(Duration::from_millis(50))
            .measurement_time(Duration::from_millis(250));
        let filters = std::env::args()
            .skip(1)
            .filter(|word| !word.starts_with("--"))
            .collect();
        Self { criterion, filters }
    }

    /// Whether an argument selects this row, or there are none.
    pub fn wants(&self, work: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| work.contains(filter))
    }

    /// Prints the median time of a request beside the fastest peer's. They take turns, pass by
    /// pass, so that a change in the machine's speed falls on all alike.
    pub fn row(&mut self, work: &str, goal: &str, ours: Pass<'_>, peers: Vec<Peer<'_>>) {
        self.row_with_floor(work, goal, ours, peers, None);
    }

    /// The `floor` takes its turns too, and gets a row of its own beside the same peer.
    pub fn row_with_floor(
        &mut self,
        work: &str,
        goal: &str,
        ours: Pass<'_>,
        peers: Vec<Peer<'_>>,
        floor: Option<Pass<'_>>,
    ) {
        let mut own = (ours, Vec::new());
        let mut floor = floor.map(|pass| (pass, Vec::new()));
        let mut peers: Vec<_> = peers.into_iter().map(|peer| (peer, Vec::new())).collect();
        let mut take_turns = |_| {
            for ((_, pass), times) in &mut peers {
                times.push(pass());
            }
            if let Some((pass, times)) = &mut floor {
                times.push(pass());
            }
            own.1.push(own.0());
            own.1[own.1.len() - 1]
        };
        self.criterion
            .benchmark_group(work)
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(PASS as u64))
            .bench_function("spile", |bencher| {
                bencher.iter_custom(|count| (0..count).map(&mut take_turns).sum());
            });
        let fastest = peers
            .into_iter()
            .map(|((name, _), times)| (name, median_ns(times)))
            .min_by(|one, other| one.1.total_cmp(&other.1));
        print_row(work, median_ns(own.1), fastest, "ns", goal);
        if let Some((_, times)) = floor {
            print_row(
                &format!("Floor: {work}"),
                median_ns(times),
                fastest,
                "ns",
                "-",
            );
        }
    }
}

fn median_ns(mut passes: Vec<Duration>) -> f64 {
    passes.sort();
    passes[passes.len() / 2].as_nanos() as f64 / PASS as f64
}

pub fn print_row(work: &str, ours: f64, peer: Option<(&str, f64)>, unit: &str, goal: &str) {
    let (name, theirs) = peer.map_or(("-", "-".into()), |(name, figure)| {
        (name, format!("{figure:.1}"))
    });
    println!("limiter\t{work}\t{ours:.1}\t{name}\t{theirs}\t{unit}\t{goal}");
}

/// Times `count_grants`, and fails the run unless the count is as `expected`.
pub fn timed(expected: usize, count_grants: impl FnOnce() -> usize) -> Duration {
    let start = Instant::now();
    let grants = count_grants();
    let elapsed = start.elapsed();
    assert_eq!(grants, expected, "the wrong number of requests was granted");
    elapsed
}

/// A pass of calls that must all be granted.
pub fn repeated<'a>(mut allow: impl FnMut() -> bool + 'a) -> Pass<'a> {
    Box::new(move || timed(PASS, || (0..PASS).filter(|_| allow()).count()))
}

/// A pass that splits `requests` between `threads`.
pub fn pass<'a>(
    requests: &'a [String],
    threads: usize,
    expected: usize,
    allow: impl Fn(&String) -> bool + Sync + 'a,
) -> Pass<'a> {
    Box::new(move || {
        let count = |part: &[String]| part.iter().filter(|key| allow(key)).count();
        timed(expected, || {
            std::thread::scope(|scope| {
                let mut parts = requests.chunks(requests.len().div_ceil(threads));
                let first = parts.next().unwrap_or_default();
                let others: Vec<_> = parts.map(|part| scope.spawn(move || count(part))).collect();
                count(first)
                    + others
                        .into_iter()
                        .map(|other| other.join().unwrap())
                        .sum::<usize>()
            })
        })
    })
}
