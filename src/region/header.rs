//! The start of a shared table, which says what it is. `docs/table-file.md` has the format.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use siphasher::sip::SipHasher13;

use super::anchor::Anchor;
use super::size_for;
use crate::clock::kernel_ns;
use crate::hash::mix;
use crate::table::groups_for;
use crate::{Clock, MAX_CAPACITY};

const MAGIC: u64 = u64::from_le_bytes(*b"spile\0tb");
const FORMAT_VERSION: u64 = 1;
/// How many words never change once they are written.
pub(super) const FIXED_WORDS: usize = 8;

#[repr(C)]
pub(super) struct Header {
    pub(super) fixed: [AtomicU64; FIXED_WORDS],
    pub(super) anchor: Anchor,
}

/// What a header says.
#[derive(Clone, Copy)]
pub(super) struct Description {
    pub(super) capacity: u64,
    hash_key: [u64; 2],
    pub(super) manual_clock: bool,
}

impl Description {
    pub(super) fn new(capacity: u64, clock: Clock) -> Self {
        // Forked workers inherit ahash's seeds, and would otherwise all draw the same key.
        let occasion = (std::process::id(), kernel_ns(libc::CLOCK_MONOTONIC));
        let random = ahash::RandomState::new();
        let hash_key = [0, 1].map(|half| random.hash_one((half, occasion)).max(1));
        Self {
            capacity,
            hash_key,
            manual_clock: clock == Clock::Manual,
        }
    }

    pub(super) fn hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_keys(self.hash_key[0], self.hash_key[1])
    }

    pub(super) fn to_words(self) -> [u64; FIXED_WORDS] {
        let Self {
            capacity,
            hash_key: [low, high],
            manual_clock,
        } = self;
        let groups = groups_for(capacity);
        let mut words = [
            MAGIC,
            FORMAT_VERSION,
            capacity,
            groups,
            low,
            high,
            manual_clock.into(),
            0,
        ];
        words[7] = words[..7].iter().fold(0, |sum, word| mix(sum ^ word));
        words
    }

    /// Reads the header of a table of `len` bytes, or says what is wrong with it.
    pub(super) fn from_words(words: [u64; FIXED_WORDS], len: u64) -> Result<Self, String> {
        let [magic, version, capacity, _, low, high, manual_clock, _] = words;
        let found = Self {
            capacity,
            hash_key: [low, high],
            manual_clock: manual_clock != 0,
        };
        if magic != MAGIC {
            Err("is not a spile table".to_owned())
        } else if version > FORMAT_VERSION {
            Err(format!(
                "has format version {version}, and this build reads {FORMAT_VERSION}: upgrade spile"
            ))
        } else if !(1..=MAX_CAPACITY).contains(&capacity) || found.to_words() != words {
            Err(DAMAGED.to_owned())
        } else if len < size_for(capacity) {
            Err(format!(
                "is cut short, at {len} of {} bytes: {START_AFRESH}",
                size_for(capacity)
            ))
        } else {
            Ok(found)
        }
    }

    /// Says why this table is not the one that was asked for, if it isn't.
    pub(super) fn satisfies(&self, capacity: Option<u64>, clock: Clock) -> Result<(), String> {
        if let Some(wanted) = capacity.filter(|&wanted| wanted > self.capacity) {
            return Err(format!(
                "has a capacity of {}, not {wanted}, and never grows: name a new file, or \
                 {START_AFRESH}",
                self.capacity
            ));
        }
        if self.manual_clock != (clock == Clock::Manual) {
            let own = if self.manual_clock {
                "manual"
            } else {
                "kernel's"
            };
            return Err(format!(
                "is on the {own} clock: use that clock, or another table"
            ));
        }
        Ok(())
    }
}

const START_AFRESH: &str = "stop its users and remove it to start afresh";
pub(super) const DAMAGED: &str =
    "has a damaged header: stop its users and remove it to start afresh";

impl Header {
    pub(super) fn words(&self) -> [u64; FIXED_WORDS] {
        std::array::from_fn(|index| self.fixed[index].load(Acquire))
    }

    /// Makes zeroed memory a table. Any number of processes may do so at once, or die doing so:
    /// each word goes to the first that writes it, and the magic number comes last.
    pub(super) fn format(&self, wanted: Description) {
        let settle = |index: usize, value: u64| {
            self.fixed[index]
                .compare_exchange(0, value, AcqRel, Acquire)
                .err()
                .unwrap_or(value)
        };
        let agreed = Description {
            capacity: settle(2, wanted.capacity),
            hash_key: [settle(4, wanted.hash_key[0]), settle(5, wanted.hash_key[1])],
            ..wanted
        };
        self.anchor.start();
        for (index, word) in agreed.to_words().into_iter().enumerate().skip(1) {
            settle(index, word);
        }
        self.fixed[0].store(MAGIC, Release);
    }

    /// Whether this is zeroed memory, or what an unfinished `format` left.
    pub(super) fn is_blank(&self) -> bool {
        let [magic, version, capacity, ..] = self.words();
        magic == 0 && version <= FORMAT_VERSION && capacity <= MAX_CAPACITY
    }
}
