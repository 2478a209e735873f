//! A guess at whether this thread's next key will be outside its front line.
//!
//! In a crowded table or a flood of new keys, fetching all of a key's lines at once saves a second
//! wait for memory. Otherwise it only fills the cache. Each thread guesses for itself, so that the
//! guess writes no shared line.

use std::cell::Cell;

/// How many calls fetch every line after one that needed them.
const CALLS: u8 = 16;

thread_local! {
    static CALLS_LEFT: Cell<u8> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn expects_miss() -> bool {
    let left = CALLS_LEFT.get();
    if left > 0 {
        CALLS_LEFT.set(left - 1);
    }
    left > 0
}

#[inline(always)]
pub(super) fn note_miss() {
    CALLS_LEFT.set(CALLS);
}
