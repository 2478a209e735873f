//! Choosing, summing up and printing the rows that `benches/report.py` reads.

/// A figure is the median of this many runs.
pub const RUNS: usize = 5;

/// Whether an argument is part of this row's id, or there are none.
pub fn is_wanted(id: &str) -> bool {
    let arguments = std::env::args().skip(1);
    let filters = Vec::from_iter(arguments.filter(|word| !word.starts_with('-')));
    filters.is_empty() || filters.iter().any(|filter| id.contains(filter))
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median of each of the figures that a run gives. Contenders that are timed in one run meet
/// the same noise.
pub fn medians<const N: usize>(mut run: impl FnMut() -> [f64; N]) -> [f64; N] {
    let runs = [(); RUNS].map(|()| run());
    std::array::from_fn(|figure| median(runs.map(|run| run[figure])))
}

/// `goal` is the wanted ratio of the peer's figure to ours, or `-`.
pub fn print_row(
    id: &str,
    work: &str,
    ours: f64,
    peer: Option<(&str, f64)>,
    unit: &str,
    goal: &str,
) {
    let peer = peer.map_or("-\t-".into(), |(name, figure)| {
        format!("{name}\t{figure:.1}")
    });
    println!("{id}\t{work}\t{ours:.1}\t{peer}\t{unit}\t{goal}");
}
