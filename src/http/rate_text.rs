//! A limit's rate as `X-RateLimit-Replenish-Rate` spells it.

use std::cell::Cell;
use std::fmt::Write;

use arrayvec::ArrayString;

use crate::Limit;

/// The slowest rate takes 26 characters.
pub(super) type RateText = ArrayString<36>;

/// Enough that the few limits of one server seldom share a place.
const REMEMBERED: usize = 32;

thread_local! {
    static RECENT: [Cell<Option<(u64, RateText)>>; REMEMBERED] =
        const { [const { Cell::new(None) }; REMEMBERED] };
}

/// Tokens a second, with no exponent.
#[inline(never)]
pub(super) fn spell(limit: &Limit) -> RateText {
    let mut text = RateText::new();
    _ = write!(text, "{}", limit.rate().as_per_second());
    text
}

/// [`spell`] for a host that asks on every request, where it would take longer than the check.
#[inline(always)]
pub(super) fn recall(limit: &Limit) -> RateText {
    RECENT.with(|recent| {
        let place = &recent[limit.id as usize % REMEMBERED];
        match place.get() {
            Some((id, text)) if id == limit.id => text,
            _ => {
                let text = spell(limit);
                place.set(Some((limit.id, text)));
                text
            }
        }
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn limits_that_share_a_place_each_get_their_own_text() {
        let yearly = (1..=4 * REMEMBERED).map(|count| format!("{count}/year"));
        let others = ["10/min", "2.5/s", "2000000000/s"].map(String::from);
        let rates: Vec<_> = yearly.chain(others).collect();
        for rate in rates.iter().chain(rates.iter().rev()) {
            let limit = Limit::new(rate.parse().unwrap(), 1).unwrap();
            let expected = limit.rate().as_per_second().to_string();
            assert_eq!(recall(&limit).as_str(), expected, "{rate}");
        }
    }
}
