//! Reads text many bytes at a time. A loop over single bytes ends at a place that the processor
//! cannot predict, and each such miss costs a third of a check.

use wide::u8x16;

/// How many bytes a [`window`] holds.
pub(super) const WINDOW: usize = 16;

/// The eight bytes from `at`, the first in the lowest place, with zeros past the end.
#[inline(always)]
pub(crate) fn word(text: &[u8], at: usize) -> u64 {
    let (start, bytes) = match text.len().checked_sub(8) {
        Some(last) => {
            let start = at.min(last);
            let mut bytes = [0; 8];
            bytes.copy_from_slice(&text[start..start + 8]);
            (start, u64::from_le_bytes(bytes))
        }
        None => (0, short_word(text)),
    };
    bytes.unbounded_shr(8 * (at - start) as u32)
}

#[inline(never)]
fn short_word(text: &[u8]) -> u64 {
    let four = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    match text.first_chunk().zip(text.last_chunk()) {
        Some((first, last)) => four(first) | four(last) << (8 * (text.len() - 4)),
        None => text
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// The same for two words.
#[inline(always)]
pub(super) fn window(text: &[u8], at: usize) -> [u64; 2] {
    [word(text, at), word(text, at + 8)]
}

/// The bytes from `at`, or from earlier if the text ends too soon, and where they start. Zeros
/// follow a text that is shorter than a window.
#[inline(always)]
pub(super) fn window_around(text: &[u8], at: usize) -> (usize, [u8; WINDOW]) {
    let Some(last) = text.len().checked_sub(WINDOW) else {
        return (0, short_window(text).to_le_bytes());
    };
    let (start, mut bytes) = (at.min(last), [0; WINDOW]);
    bytes.copy_from_slice(&text[start..start + WINDOW]);
    (start, bytes)
}

/// Inlined into a loop, its set-up would be hoisted to where longer texts pay for it too.
#[inline(never)]
fn short_window(text: &[u8]) -> u128 {
    u128::from(word(text, 0)) | u128::from(word(text, 8)) << 64
}

/// A bit for each lane that holds `byte`.
#[inline(always)]
pub(super) fn places_of(lanes: u8x16, byte: u8) -> u32 {
    lanes.simd_eq(u8x16::splat(byte)).to_bitmask()
}

/// A bit for each lane from `low` to `high`.
#[inline(always)]
pub(super) fn places_between(lanes: u8x16, low: u8, high: u8) -> u32 {
    between(lanes, low, high).to_bitmask()
}

#[inline(always)]
fn between(lanes: u8x16, low: u8, high: u8) -> u8x16 {
    let above_low = lanes - u8x16::splat(low);
    above_low.min(u8x16::splat(high - low)).simd_eq(above_low)
}

/// Whether `text` is `lower_case` in any letter case.
#[inline(always)]
pub(super) fn is_name(text: &[u8], lower_case: &[u8]) -> bool {
    text.len() == lower_case.len()
        && (0..text.len()).step_by(WINDOW).all(|at| {
            let [given, wanted] =
                [text, lower_case].map(|text| u8x16::from(window_around(text, at).1));
            let capitals = between(given, b'A', b'Z');
            (given | capitals & u8x16::splat(b'a' - b'A'))
                .simd_eq(wanted)
                .all()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_differs_in_case_alone() {
        let name = b"x-a-header-with-a-long-name_9z";
        for (len, byte) in (1..=name.len()).flat_map(|len| (0..=255).map(move |byte| (len, byte))) {
            let mut text = name[..len].to_ascii_uppercase();
            text[len - 1] = byte;
            assert_eq!(
                is_name(&text, &name[..len]),
                text.eq_ignore_ascii_case(&name[..len])
            );
            assert!(!is_name(&text[..len - 1], &name[..len]));
        }
    }

    #[test]
    fn a_window_is_the_bytes_from_its_place_and_then_zeros() {
        let all: Vec<u8> = (1..=40).collect();
        for (len, at) in (0..=40).flat_map(|len| (0..60).map(move |at| (len, at))) {
            let text = &all[..len];
            let expected: [u8; WINDOW] =
                std::array::from_fn(|index| *text.get(at + index).unwrap_or(&0));
            assert_eq!(window(text, at).map(u64::to_le_bytes).concat(), expected);
        }
    }
}
