//! The races. Slots 0 and 1 are the back and the front of one group, and 2 and 3 of the other.

use super::scenario::Call::{self, Both, One, SetLimit, Time};
use super::scenario::{Key, Scenario};
use crate::Action;
use crate::lineage::Sharing;

const A: Key = 0xa;
const B: Key = 0xb;
/// This one probes the groups in the other order.
const C: Key = 1 << 63 | 0xc;

/// Bystanders, which stay short of tokens.
const fn taken(number: u64) -> Option<(Key, u64)> {
    Some((0x100 + number, 100))
}

const fn check(key: Key) -> Call {
    One(key, Action::Check { cost: 1 })
}

const fn peek(key: Key) -> Call {
    One(key, Action::Peek { cost: 1 })
}

const fn refund(key: Key) -> Call {
    One(key, Action::Refund { tokens: 1 })
}

const fn reset(key: Key) -> Call {
    One(key, Action::Reset)
}

const EMPTY: Scenario = Scenario {
    burst: 1,
    slots: [None; 4],
    before: &[],
    threads: &[],
    preemptions: [3; 2],
    is_crowded: false,
    sharing: Sharing::Earlier,
    reads_clock_late: false,
};

/// A is one token short, and there is room for others.
const SHORT: Scenario = Scenario {
    burst: 2,
    slots: [Some((A, 1)), None, None, None],
    ..EMPTY
};

/// A and C have one token each, in the lines where `check_all` looks first.
const IN_FRONTS: Scenario = Scenario {
    slots: [taken(0), Some((A, 1)), taken(2), Some((C, 1))],
    preemptions: [2; 2],
    ..SHORT
};

/// There is room for one key.
const LAST_SLOT: Scenario = Scenario {
    slots: [taken(0), taken(1), None, taken(3)],
    ..EMPTY
};

/// A's bucket has just become full, so its slot is the next to go. Another is free as well.
const RECLAIMABLE: Scenario = Scenario {
    slots: [Some((A, 1)), taken(1), Some((0x102, 1)), taken(3)],
    before: &[Time(1)],
    ..EMPTY
};

/// The same, a second earlier.
const SOON_RECLAIMABLE: Scenario = Scenario {
    before: &[],
    ..RECLAIMABLE
};

/// A new key goes to slot 1 at first, and to slot 3 from second 1.
const EARLY_THEN_LATE: Scenario = Scenario {
    slots: [taken(0), None, Some((0x102, 1)), None],
    ..EMPTY
};

/// A new key goes to slot 2 at first, and to slot 0 from second 1.
const LATE_THEN_EARLY: Scenario = Scenario {
    slots: [Some((0x100, 1)), Some((0x101, 1)), None, taken(3)],
    ..EMPTY
};

/// A was two tokens short when the burst went from 2 to 3, and has no new bucket yet.
const CARRIED: Scenario = Scenario {
    burst: 2,
    slots: [Some((A, 2)), None, None, None],
    before: &[SetLimit(3)],
    preemptions: [2; 2],
    ..EMPTY
};

/// Each line is a test: how it is run, the table that it starts from, and its threads.
macro_rules! races {
    ($($name:ident: $run:ident($start:expr, $([$($call:expr),+]),+);)+) => {$(
        #[test]
        fn $name() {
            const THREADS: &[&[Call]] = &[$(&[$($call),+]),+];
            Scenario { threads: THREADS, ..$start }.$run();
        }
    )+};
}

impl Scenario {
    const fn burst(self, burst: u32) -> Self {
        Self { burst, ..self }
    }

    /// Swaps the first group's slots, so that A is where a check looks first.
    const fn in_front(mut self) -> Self {
        self.slots.swap(0, 1);
        self
    }

    const fn preemptions(self, preemptions: usize) -> Self {
        Self {
            preemptions: [preemptions; 2],
            ..self
        }
    }

    /// One fewer where loom also tries stale values, for races that would otherwise take minutes.
    const fn lighter(mut self) -> Self {
        self.preemptions[0] -= 1;
        self
    }

    const fn shared(mut self) -> Self {
        self.sharing = Sharing::Others;
        self
    }

    const fn unshared(mut self) -> Self {
        self.sharing = Sharing::None;
        self
    }

    const fn late_clock(mut self) -> Self {
        self.reads_clock_late = true;
        self
    }

    const fn crowded(mut self) -> Self {
        self.is_crowded = true;
        self
    }
}

races! {
    two_debits: run(SHORT, [check(A), check(A)], [check(A), peek(A)]);
    two_debits_in_front: run(SHORT.in_front(), [check(A), check(A)], [check(A), peek(A)]);
    three_debits: run(SHORT.burst(3).preemptions(2), [check(A)], [check(A)], [check(A)]);
    charge_against_debit: run(SHORT, [One(A, Action::Charge { tokens: 2 })], [check(A)]);

    two_on_a_new_key: run(EMPTY, [check(A)], [check(A)]);
    two_on_a_new_key_with_tokens_for_both: run(LAST_SLOT.burst(2), [check(A)], [check(A)]);
    three_on_a_new_key: run(EMPTY.burst(2).preemptions(2).lighter(), [check(A)], [check(A)], [check(A)]);
    two_new_keys: run(EMPTY, [check(A)], [check(B)]);
    two_new_keys_for_the_last_slot: run(LAST_SLOT, [check(A)], [check(C)]);
    peek_and_reset_against_a_new_key: run(EMPTY, [check(A)], [peek(A), reset(A)]);

    twins_across_groups: run(EARLY_THEN_LATE, [check(A)], [Time(1), check(A)]);
    twins_the_other_way: run(LATE_THEN_EARLY, [check(A)], [Time(1), check(A)]);
    twins_with_tokens_for_both: run(EARLY_THEN_LATE.burst(2), [check(A)], [Time(1), check(A)]);
    twins_and_a_helper:
        run(EARLY_THEN_LATE.preemptions(2).lighter(), [check(A)], [Time(1), check(A)], [check(A)]);
    twins_after_another_key: run(EMPTY.preemptions(2), [check(A)], [check(C), check(A)]);

    debit_against_reclaim: run(RECLAIMABLE, [check(A)], [check(B)]);
    debit_against_reclaim_in_front: run(RECLAIMABLE.in_front(), [check(A)], [check(B)]);
    debit_against_reclaim_to_the_same_word:
        run(RECLAIMABLE.preemptions(2), [check(A)], [check(B), reset(B)]);
    debit_against_reclaim_and_return:
        run(RECLAIMABLE.preemptions(2), [check(A)], [check(B), check(A)]);
    peek_against_reclaim: run(RECLAIMABLE, [peek(A)], [check(B)]);
    claim_against_a_later_claim_for_its_key: run(
        LAST_SLOT.preemptions(2),
        [check(A)],
        [check(A), Time(1), check(B), Time(2), check(A)]
    );

    refund_against_debit: run(SHORT, [refund(A)], [check(A), check(A)]);
    reset_against_debit: run(SHORT, [reset(A)], [check(A), check(A)]);
    refund_against_reclaim: run(SOON_RECLAIMABLE, [refund(A)], [Time(1), check(B)]);
    reset_against_reclaim: run(SOON_RECLAIMABLE, [reset(A)], [Time(1), check(B)]);
    reclaim_after_reset: run(SOON_RECLAIMABLE.preemptions(2), [reset(A), check(A)], [Time(1), check(B)]);

    quick_check_all_against_debit: run(IN_FRONTS, [Both(A, C)], [check(C), check(A)]);
    quick_check_all_against_its_reverse: run(IN_FRONTS, [Both(A, C)], [Both(C, A)]);
    quick_check_all_against_refund: run(IN_FRONTS, [Both(A, C)], [refund(C), check(A)]);
    quick_check_all_against_reclaim: run(IN_FRONTS.crowded(), [Both(A, C)], [Time(1), check(B)]);
    check_all_against_debit: run(SHORT.preemptions(2), [Both(B, A)], [check(A), check(B)]);
    check_all_against_its_reverse: run(SHORT.preemptions(2), [Both(A, B)], [Both(B, A)]);
    check_all_against_reclaim: run(RECLAIMABLE.preemptions(2), [Both(A, B)], [check(B)]);
    check_all_against_refund: run(SHORT.preemptions(2), [Both(B, A)], [check(A), refund(B)]);
    check_all_against_refill:
        run(SHORT.preemptions(2), [Both(B, A)], [One(A, Action::Charge { tokens: 3 }), Time(1), check(B)]);
    check_all_against_refund_and_refill: run(
        IN_FRONTS.lighter(),
        [Both(A, C)],
        [One(C, Action::Charge { tokens: 3 }), refund(A), Time(1), check(A), check(A)]
    );

    set_limit_against_debit: run(SHORT.preemptions(2), [SetLimit(3), check(A)], [check(A), check(A)]);
    set_limit_against_reclaim:
        run(SHORT.preemptions(2), [SetLimit(3), check(A)], [Time(1), check(B)]);
    two_on_a_carried_start: run(CARRIED, [check(A)], [check(A)]);
    carried_start_against_refund: run(CARRIED, [check(A)], [refund(A)]);
    carried_start_against_reset: run(CARRIED, [check(A)], [reset(A)]);
    carried_start_against_reset_and_peek: run(CARRIED, [peek(A)], [reset(A), peek(A)]);
    two_on_a_shared_start: run(CARRIED.shared(), [check(A)], [check(A)]);
    shared_start_against_refund: run(CARRIED.shared(), [check(A)], [refund(A)]);
    shared_start_against_reset: run(CARRIED.shared().lighter(), [check(A)], [reset(A), check(B)]);
    two_on_an_unshared_start: run(CARRIED.unshared(), [check(A)], [check(A)]);
    unshared_start_against_reset: run(CARRIED.unshared(), [check(A)], [reset(A)]);
    unshared_start_against_two_refunds: run(CARRIED.unshared().lighter(), [refund(A)], [refund(A)]);
    unshared_start_against_check_all: run(CARRIED.unshared().lighter(), [Both(B, A)], [refund(A)]);
    carried_start_against_reclaim: run(CARRIED, [check(A)], [Time(2), check(B)]);
    carried_start_against_check_all: run(CARRIED.lighter(), [Both(B, A)], [check(A)]);
    carried_start_in_check_all_against_reset: run(CARRIED.lighter(), [Both(B, A)], [reset(A)]);
    carried_start_against_two_refunds: run(CARRIED.lighter(), [refund(A)], [refund(A)]);

    stale_clock_and_a_later_debit: run(SHORT.burst(3), [check(A)], [Time(5), check(A)]);
    stale_clock_in_front: run(SHORT.burst(3).in_front(), [check(A)], [Time(5), check(A)]);
    late_clock_in_front: run(SHORT.burst(3).in_front().late_clock(), [check(A)], [Time(5), check(A)]);
    stale_clock_and_a_later_reset:
        run(SHORT, [check(A)], [check(A), Time(5), check(A), check(A), reset(A), check(A), check(A)]);
    stale_clock_and_a_reclaimed_bucket: run(
        LAST_SLOT.preemptions(2).crowded(),
        [check(A)],
        [check(A), Time(1), check(B), reset(B)]
    );

    stop_against_the_same_key: run_with_stops(LAST_SLOT.burst(2).preemptions(2), [check(A)], [check(A)]);
    stop_against_another_key: run_with_stops(LAST_SLOT.preemptions(2), [check(A)], [check(B)]);
    stop_against_a_twin: run_with_stops(EARLY_THEN_LATE.preemptions(2), [check(A)], [Time(1), check(A)]);
    stop_as_the_later_twin: run_with_stops(LATE_THEN_EARLY.preemptions(2), [check(A)], [Time(1), check(A)]);
    stop_in_a_reclaim: run_with_stops(RECLAIMABLE.preemptions(2), [check(B)], [check(A)]);
    stop_in_check_all: run_with_stops(SHORT.preemptions(2), [Both(B, A)], [check(A)]);
    stop_in_quick_check_all: run_with_stops(IN_FRONTS, [Both(A, C)], [check(C)]);
    stop_in_a_reset: run_with_stops(CARRIED.lighter(), [reset(A)], [check(A)]);
    stop_in_a_carried_start: run_with_stops(CARRIED, [check(A)], [check(A)]);
}
