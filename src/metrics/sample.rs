//! The most limited clients lately: a small, lossy tally in shared memory.
//!
//! While denials are few, each is tallied. In a flood only some are, each standing for many, so
//! the usual denial costs a look at the clock and one store to a line of its CPU's own.
//!
//! Time is cut into periods, which take turns in two halves of the tally; a reader adds up this
//! period and the last. A client's entry is in one set of four. A newcomer to a full set wears down
//! its least entry, and takes it over at zero, so one-off clients do not displace a persistent one.
//!
//! Nothing here retries or waits. A lost race loses a sample, and an entry that is torn, by a race
//! or by a kill, fails its seal and is skipped until the client's next sample mends it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::label::{ClientLabel, MAX_LABEL_BYTES};
use super::rules::RuleId;
use super::text::{SharedText, digest};

const PERIOD_SECONDS: u64 = 300;
const SETS: usize = 64;
const WAYS: usize = 4;
const STRIPES: usize = 64;

/// Each time that a CPU's denials in this second double past this, half as many are sampled.
const SAMPLES_PER_DOUBLING: u32 = 64;
const MAX_HALVINGS: u32 = 10;

/// 2⁶⁴ over the golden ratio. Its multiples fall evenly whatever pattern clients come in.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// A seal's low bits are the rule's number and, at this one, whether it was a dry run.
const DRY_RUN: u64 = 1 << 15;
const SUBJECT: u64 = 0xffff;

type Label = SharedText<13>;
const _: () = assert!(Label::MAX_BYTES == MAX_LABEL_BYTES);

#[repr(C)]
pub(super) struct Sample {
    paces: [Pace; STRIPES],
    halves: [[[Entry; WAYS]; SETS]; 2],
}

/// `[second: 32 | denials in it: 32]`
#[repr(C, align(128))]
struct Pace(AtomicU64);

#[repr(C, align(128))]
struct Entry {
    /// `[client's tag: 32 | denials: 32]`
    tally: AtomicU64,
    last_second: AtomicU64,
    /// `[digest of tag, subject and label: 48 | subject: 16]`
    seal: AtomicU64,
    label: Label,
}

/// One client's denials under one rule in one period.
pub(super) struct Tally {
    pub(super) tag: u32,
    pub(super) label: String,
    pub(super) rule: RuleId,
    pub(super) dry_run: bool,
    pub(super) denials: u64,
    pub(super) last_second: u64,
}

impl Sample {
    /// Notes a denial. If it is one to [`add`](Self::add), says how many it stands for.
    #[inline]
    pub(super) fn weigh(&self, stripe: usize, second: u64) -> Option<u32> {
        let pace = &self.paces[stripe % STRIPES].0;
        let word = pace.load(Relaxed).wrapping_add(1);
        let word = if high(word) == second as u32 {
            word
        } else {
            second << 32
        };
        pace.store(word, Relaxed);
        let halvings = ((word as u32 / SAMPLES_PER_DOUBLING) | 1)
            .ilog2()
            .min(MAX_HALVINGS);
        (word.wrapping_mul(GOLDEN).leading_zeros() >= halvings).then_some(1 << halvings)
    }

    #[cold]
    pub(super) fn add(
        &self,
        second: u64,
        weight: u32,
        rule: RuleId,
        dry_run: bool,
        client: &ClientLabel,
    ) {
        let subject = u64::from(rule.number()) | if dry_run { DRY_RUN } else { 0 };
        let identity = digest(&[client.identity(), subject], "");
        let (tag, period) = (high(identity), second / PERIOD_SECONDS);
        let set = &self.halves[period as usize % 2][identity as usize % SETS];
        let Some(entry) = claim(set, period, tag, weight) else {
            return;
        };
        entry.last_second.store(second, Relaxed);
        entry.label.store(client.as_str());
        entry
            .seal
            .store(seal(tag, subject, client.as_str()), Relaxed);
    }

    /// The sound entries of this period and the last.
    pub(super) fn read(&self, second: u64) -> impl Iterator<Item = Tally> {
        let period = second / PERIOD_SECONDS;
        let entries = self.halves.iter().flatten().flatten();
        entries.filter_map(move |entry| {
            let last_second = entry.last_second.load(Relaxed);
            if period.abs_diff(last_second / PERIOD_SECONDS) > 1 {
                return None;
            }
            let (tally, found) = (entry.tally.load(Relaxed), entry.seal.load(Relaxed));
            let label = entry.label.load()?;
            (seal(high(tally), found & SUBJECT, &label) == found).then_some(Tally {
                tag: high(tally),
                label,
                rule: RuleId::from_number(found & SUBJECT & !DRY_RUN)?,
                dry_run: found & DRY_RUN != 0,
                denials: u64::from(tally as u32),
                last_second,
            })
        })
    }
}

/// Tallies the client in `set`, and returns its entry if it now has one.
fn claim(set: &[Entry; WAYS], period: u64, tag: u32, weight: u32) -> Option<&Entry> {
    let seen = set.each_ref().map(|entry| {
        let tally = entry.tally.load(Relaxed);
        let is_current = entry.last_second.load(Relaxed) / PERIOD_SECONDS == period;
        (entry, tally, if is_current { tally as u32 } else { 0 })
    });
    let own = seen
        .into_iter()
        .find(|&(_, tally, denials)| high(tally) == tag && denials > 0);
    let least = seen.into_iter().min_by_key(|&(_, _, denials)| denials);
    let (entry, tally, denials) = own.or(least)?;
    let (owner, denials) = if own.is_some() {
        (tag, denials.saturating_add(weight))
    } else if denials > weight {
        (high(tally), denials - weight)
    } else {
        // A first sample stands only for itself: in a flood of one-off clients, that is the truth.
        (tag, 1)
    };
    let updated = u64::from(owner) << 32 | u64::from(denials);
    let won = entry
        .tally
        .compare_exchange(tally, updated, Relaxed, Relaxed);
    (won.is_ok() && owner == tag).then_some(entry)
}

fn seal(tag: u32, subject: u64, label: &str) -> u64 {
    digest(&[tag.into(), subject], label) & !SUBJECT | subject
}

fn high(word: u64) -> u32 {
    (word >> 32) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 6_000_000 * PERIOD_SECONDS;

    fn empty_sample() -> Box<Sample> {
        // SAFETY: a sample holds only atomics, for which zero is valid.
        Box::new(unsafe { std::mem::zeroed() })
    }

    fn deny(sample: &Sample, second: u64, client: &str) {
        let mut label = ClientLabel::default();
        label.show(client.as_bytes());
        if let Some(weight) = sample.weigh(0, second) {
            sample.add(
                second,
                weight,
                RuleId::from_number(1).unwrap(),
                false,
                &label,
            );
        }
    }

    fn denials(sample: &Sample, second: u64, client: &str) -> u64 {
        let own = sample.read(second).filter(|tally| tally.label == client);
        own.map(|tally| tally.denials).sum()
    }

    #[test]
    fn a_denial_counts_in_its_period_and_the_next() {
        let sample = empty_sample();
        let at = |period| START + period * PERIOD_SECONDS;
        for (period, count, expected) in [(0, 5, 5), (1, 3, 8), (2, 1, 4), (3, 0, 1), (4, 0, 0)] {
            (0..count).for_each(|_| deny(&sample, at(period), "alice"));
            assert_eq!(
                denials(&sample, at(period), "alice"),
                expected,
                "period {period}"
            );
        }
    }

    #[test]
    fn every_denial_is_tallied_again_once_a_flood_is_over() {
        let sample = empty_sample();
        (0..1_000_000).for_each(|_| deny(&sample, START, "flood"));
        (0..3).for_each(|_| deny(&sample, START + 1, "alice"));
        assert_eq!(denials(&sample, START + 1, "alice"), 3);
        assert!(denials(&sample, START + 1, "flood").abs_diff(1_000_000) < 20_000);
    }

    #[test]
    fn a_torn_entry_is_hidden_until_it_is_mended() {
        let sample = empty_sample();
        deny(&sample, START, "alice");
        for entry in sample.halves.iter().flatten().flatten() {
            entry.label.store("bob");
        }
        assert_eq!(sample.read(START).count(), 0);
        deny(&sample, START, "alice");
        assert_eq!(denials(&sample, START, "alice"), 2);
    }
}
