//! Keyed hashes of clients' keys.

use std::hash::{BuildHasher, Hasher};

use siphasher::sip::SipHasher13;

/// Both are keyed at random, so nobody can choose keys that collide.
pub(crate) enum KeyHasher {
    /// The fastest, but its output changes with the version, the CPU and the build flags.
    Private(ahash::RandomState),
    /// The same in every build, for a table that other programs use too.
    Shared(SipHasher13),
}

impl KeyHasher {
    #[inline(always)]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        match self {
            // Inlined for short keys alone, ahash is a third fewer instructions.
            Self::Private(state) if key.len() <= 16 => private_hash(state, key),
            _ => self.hash_out_of_line(key),
        }
    }

    #[inline(never)]
    fn hash_out_of_line(&self, key: &[u8]) -> u64 {
        match self {
            Self::Private(state) => private_hash(state, key),
            Self::Shared(hasher) => hasher.hash(key),
        }
    }
}

#[inline(always)]
fn private_hash(state: &ahash::RandomState, key: &[u8]) -> u64 {
    let mut hasher = state.build_hasher();
    hasher.write(key);
    hasher.finish()
}

/// Spreads every bit over the whole word, reversibly, with the constants of SplitMix64.
/// Stored tables depend on it.
#[inline]
pub(crate) const fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
