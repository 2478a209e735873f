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
            Self::Shared(hasher) => shared_hash(hasher, key),
        }
    }
}

/// SipHash-1-3, written out for keys of 8 to 15 bytes. Nearly every IPv4 address in text is one, and
/// the library branches on the length, which is mispredicted about once for each.
#[inline(always)]
fn shared_hash(hasher: &SipHasher13, key: &[u8]) -> u64 {
    let (Some(first), Some(last), len @ ..16) = (key.first_chunk(), key.last_chunk(), key.len())
    else {
        return hasher.hash(key);
    };
    let rest = u64::from_le_bytes(*last) >> 8 >> (8 * (15 - len));
    let (k0, k1) = hasher.keys();
    let seed = |key: u64, text: &[u8; 8]| key ^ u64::from_be_bytes(*text);
    let mut state = [
        seed(k0, b"somepseu"),
        seed(k1, b"dorandom"),
        seed(k0, b"lygenera"),
        seed(k1, b"tedbytes"),
    ];
    for word in [u64::from_le_bytes(*first), (len as u64) << 56 | rest] {
        state[3] ^= word;
        state = sip_round(state);
        state[0] ^= word;
    }
    state[2] ^= 0xff;
    let [a, b, c, d] = sip_round(sip_round(sip_round(state)));
    a ^ b ^ c ^ d
}

#[inline(always)]
fn sip_round([a, b, c, d]: [u64; 4]) -> [u64; 4] {
    let quarter =
        |x: u64, y: u64, bits| (x.wrapping_add(y), y.rotate_left(bits) ^ x.wrapping_add(y));
    let ((a, b), (c, d)) = (quarter(a, b, 13), quarter(c, d, 16));
    let ((a, d), (c, b)) = (quarter(a.rotate_left(32), d, 21), quarter(c, b, 17));
    [a, b, c.rotate_left(32), d]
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

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_shared_hash_is_the_librarys_at_every_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..=24).cycle().take(5000) {
            let hasher = SipHasher13::new_with_keys(random.u64(..), random.u64(..));
            let key: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
            assert_eq!(shared_hash(&hasher, &key), hasher.hash(&key), "{key:?}");
        }
    }
}
