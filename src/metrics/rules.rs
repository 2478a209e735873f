//! Counters by rule, in shared memory.
//!
//! A rule's slot is found by a hash of its name, so every process and every reload of a policy
//! counts in the same one. One CAS claims a slot, for good. Everyone who asks for the rule then
//! writes the name, the same bytes each time, which repairs what a killed process left half done.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::text::{SharedText, digest};

const SLOTS: usize = 2048;
const STRIPES: usize = 8;

type Name = SharedText<16>;

/// The name under which rules are counted once a store has no room for more.
pub const OTHER_RULES: &str = "(other rules)";

/// Where a store counts one rule's requests. It is good only for the store that gave it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuleId(u16);

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Allowed,
    Limited,
    DryRun,
}

#[repr(C, align(128))]
pub(super) struct RuleCounters {
    /// Zero, or the digest of the name. The first slot is kept for [`OTHER_RULES`].
    digests: [AtomicU64; SLOTS],
    names: [Name; SLOTS],
    /// By stripe, slot and outcome.
    counts: [[[AtomicU64; 3]; SLOTS]; STRIPES],
}

impl RuleId {
    pub(crate) const OTHER: Self = Self(0);

    pub(crate) fn from_number(number: u64) -> Option<Self> {
        (number < SLOTS as u64).then_some(Self(number as u16))
    }

    pub(crate) fn number(self) -> u16 {
        self.0
    }

    fn slot(self) -> usize {
        usize::from(self.0) % SLOTS
    }
}

impl RuleCounters {
    pub(super) fn register(&self, name: &str) -> RuleId {
        let name = shorten(name);
        let wanted = name_digest(&name);
        let first = (wanted >> 32) as usize % SLOTS;
        let may_be_ours = |&slot: &usize| {
            let seen = self.digests[slot].load(Relaxed);
            slot != 0 && (seen == 0 || seen == wanted)
        };
        for slot in (first..SLOTS).chain(0..first).filter(may_be_ours) {
            let claim = self.digests[slot].compare_exchange(0, wanted, Relaxed, Relaxed);
            if claim.is_ok() || claim == Err(wanted) {
                self.names[slot].store(&name);
                return RuleId(slot as u16);
            }
        }
        RuleId::OTHER
    }

    #[inline]
    pub(super) fn count(&self, stripe: usize, rule: RuleId, outcome: Outcome) {
        self.counts[stripe % STRIPES][rule.slot()][outcome as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn name(&self, rule: RuleId) -> Option<String> {
        if rule == RuleId::OTHER {
            return Some(OTHER_RULES.to_owned());
        }
        let expected = self.digests[rule.slot()].load(Relaxed);
        if expected == 0 {
            return None;
        }
        let name = self.names[rule.slot()].load()?;
        (name_digest(&name) == expected).then_some(name)
    }

    /// Every rule's name, with its counts by outcome.
    pub(super) fn read(&self) -> impl Iterator<Item = (String, [u64; 3])> {
        (0..SLOTS as u16).map(RuleId).filter_map(|rule| {
            let name = self.name(rule)?;
            let totals = std::array::from_fn(|outcome| {
                let counts = self
                    .counts
                    .iter()
                    .map(|stripe| &stripe[rule.slot()][outcome]);
                counts.fold(0, |total: u64, count| {
                    total.wrapping_add(count.load(Relaxed))
                })
            });
            (rule != RuleId::OTHER || totals != [0; 3]).then_some((name, totals))
        })
    }
}

fn name_digest(name: &str) -> u64 {
    digest(&[], name) | 1
}

/// A name that does not fit ends in a hash of the whole, so that it stays apart from its like.
fn shorten(name: &str) -> Cow<'_, str> {
    if name.len() <= Name::MAX_BYTES {
        return Cow::Borrowed(name);
    }
    let ending = format!("…{:08x}", digest(&[], name) as u32);
    let end = name.floor_char_boundary(Name::MAX_BYTES - ending.len());
    Cow::Owned(name[..end].to_owned() + &ending)
}
