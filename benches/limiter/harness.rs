//! Times contenders with criterion, and prints each row for `benches/report.py`.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};

/// Requests in one pass.
pub const PASS: usize = 1_000_000;

/// Runs one pass of requests, and says how long the part that counts took.
pub type Pass<'a> = Box<dyn FnMut() -> Duration + 'a>;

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

    /// The median time of a request, in nanoseconds.
    pub fn time(&mut self, work: &str, contender: &str, mut pass: Pass<'_>) -> f64 {
        let mut passes = Vec::new();
        let mut group = self.criterion.benchmark_group(work);
        group
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(PASS as u64));
        group.bench_function(contender, |bencher| {
            bencher.iter_custom(|count| {
                (0..count)
                    .map(|_| pass())
                    .inspect(|&time| passes.push(time))
                    .sum()
            });
        });
        passes.sort();
        passes[passes.len() / 2].as_nanos() as f64 / PASS as f64
    }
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
