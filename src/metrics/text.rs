//! Short text in shared memory.

use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use siphasher::sip::SipHasher13;

/// A length byte and then UTF-8, written a word at a time. A reader may meet a half-written text,
/// or one that a killed process left so: it trusts only what matches a [`digest`] kept beside it.
#[repr(C)]
pub(super) struct SharedText<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> SharedText<WORDS> {
    pub(super) const MAX_BYTES: usize = WORDS * 8 - 1;

    /// `text` is at most [`Self::MAX_BYTES`] long.
    pub(super) fn store(&self, text: &str) {
        let mut words = [[0; 8]; WORDS];
        let bytes = words.as_flattened_mut();
        bytes[0] = text.len() as u8;
        bytes[1..=text.len()].copy_from_slice(text.as_bytes());
        for (shared, word) in self.0.iter().zip(words) {
            shared.store(u64::from_ne_bytes(word), Relaxed);
        }
    }

    pub(super) fn load(&self) -> Option<String> {
        let words = self
            .0
            .each_ref()
            .map(|word| word.load(Relaxed).to_ne_bytes());
        let (length, bytes) = words.as_flattened().split_first()?;
        let text = str::from_utf8(bytes.get(..usize::from(*length))?).ok()?;
        Some(text.to_owned())
    }
}

/// The same in every process and build. It is part of the file format.
pub(super) fn digest(numbers: &[u64], text: &str) -> u64 {
    let mut hasher = SipHasher13::new();
    for number in numbers {
        hasher.write(&number.to_le_bytes());
    }
    hasher.write(text.as_bytes());
    hasher.finish()
}
