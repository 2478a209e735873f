//! Guesses at how this thread's next check will go, from how its last ones did.
//!
//! A wrong guess costs a little time and nothing else. Each thread guesses for itself, so that the
//! guesses write no shared line.

use std::cell::Cell;

/// How many calls fetch every line after one that needed them.
const CALLS: u8 = 16;

thread_local! {
    static CALLS_LEFT: Cell<u8> = const { Cell::new(0) };
    static WAS_DENIED: Cell<bool> = const { Cell::new(false) };
}

/// In a crowded table or a flood of new keys, fetching all of a key's lines at once saves a second
/// wait for memory. Otherwise it only fills the cache.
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

/// A grant can read the clock while its line is on the way. A denial must read it afterwards, and
/// in a flood of them should not read it twice.
#[inline(always)]
pub(super) fn expects_denial() -> bool {
    let was_denied = WAS_DENIED.get();
    if was_denied {
        WAS_DENIED.set(false);
    }
    was_denied
}

#[inline(always)]
pub(super) fn note_denial() {
    WAS_DENIED.set(true);
}
