//! Races in a policy, without threads: one call is made at each allocation of another in turn.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::rc::Rc;

use spile::http::{Policy, Restriction, Rules};

thread_local! {
    static ALLOCATIONS_LEFT: Cell<usize> = const { Cell::new(0) };
    static INTERRUPTION: Cell<Option<&'static dyn Fn()>> = const { Cell::new(None) };
}

struct Interrupting;

// SAFETY: both calls go to the system's allocator, and the interruptions do not panic.
unsafe impl GlobalAlloc for Interrupting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match ALLOCATIONS_LEFT.get() {
            0 => INTERRUPTION.take().into_iter().for_each(|call| call()),
            left => ALLOCATIONS_LEFT.set(left - 1),
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Interrupting = Interrupting;

const TOML: &str = "store = 'memory'\ncapacity = 10\n[default]\nrate = '1/s'\n";

fn restrict(policy: &Policy) -> bool {
    policy.restrict(Restriction::NoUser).is_ok()
}

fn key_by_user(policy: &Policy) -> bool {
    let toml = format!("{TOML}key = 'user'");
    policy.update(|| Rules::from_toml(&toml)).is_ok()
}

/// What both calls returned, unless `outer` made no more than `moment` allocations.
fn interleave(
    outer: fn(&Policy) -> bool,
    inner: fn(&Policy) -> bool,
    moment: usize,
) -> Option<(bool, bool)> {
    let shared = Rc::new((Policy::from_toml(TOML).unwrap(), Cell::new(None)));
    let weak = Rc::downgrade(&shared);
    let interruption = Box::leak(Box::new(move || {
        if let Some(shared) = weak.upgrade() {
            shared.1.set(Some(inner(&shared.0)));
        }
    }));
    // A thread's first look at a policy allocates inside arc-swap, which cannot be re-entered.
    shared.0.with_rules(|_| ());
    ALLOCATIONS_LEFT.set(moment);
    INTERRUPTION.set(Some(interruption));
    let first = outer(&shared.0);
    INTERRUPTION.set(None);
    Some((first, shared.1.get()?))
}

#[test]
fn of_a_restriction_and_a_reload_that_breaks_it_just_one_succeeds() {
    for [outer, inner] in [[key_by_user, restrict], [restrict, key_by_user]] {
        let outcomes: Vec<_> = (0..)
            .map_while(|moment| interleave(outer, inner, moment))
            .collect();
        let wrong = outcomes.iter().position(|(first, second)| first == second);
        assert!(wrong.is_none() && !outcomes.is_empty(), "at {wrong:?}");
    }
}
