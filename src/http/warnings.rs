//! Things that the operator should hear of. The host takes them and logs them its own way.
//!
//! Raising one takes no lock, so a process may fork at any moment.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU64};

use arc_swap::ArcSwapOption;

use super::{MAX_CLIENT_BYTES, MAX_PATH_BYTES};
use crate::Limiter;
use crate::clock::kernel_ns;

const STORE_WARNING_INTERVAL_NS: u64 = 60_000_000_000;

#[derive(Clone, Copy)]
pub(super) enum Warning {
    NoAddress,
    UntrustedProxy,
    Oversized,
    ReloadFailed,
    StoreFailed,
}

impl Warning {
    const ALL: [Self; 5] = [
        Self::NoAddress,
        Self::UntrustedProxy,
        Self::Oversized,
        Self::ReloadFailed,
        Self::StoreFailed,
    ];

    pub const fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Default)]
pub(super) struct Warnings {
    ever_raised: AtomicU8,
    waiting: AtomicU8,
    reload_error: ArcSwapOption<String>,
    next_store_warning_ns: AtomicU64,
}

impl Warnings {
    #[inline]
    pub fn raise_once(&self, bits: u8) {
        if bits != 0 && bits & !self.ever_raised.load(Relaxed) != 0 {
            let new = bits & !self.ever_raised.fetch_or(bits, Relaxed);
            self.waiting.fetch_or(new, AcqRel);
        }
    }

    pub fn reload_failed(&self, cause: impl std::fmt::Display) {
        self.reload_error.store(Some(Arc::new(format!(
            "the old policy stays in force: {cause}"
        ))));
        // Pairs with `take`, which must then find the message.
        self.waiting.fetch_or(Warning::ReloadFailed.bit(), AcqRel);
    }

    #[cold]
    pub fn store_failed(&self) {
        let now = kernel_ns(libc::CLOCK_MONOTONIC_COARSE);
        let postpone = |due| (now >= due).then_some(now + STORE_WARNING_INTERVAL_NS);
        if self
            .next_store_warning_ns
            .try_update(Relaxed, Relaxed, postpone)
            .is_ok()
        {
            self.waiting.fetch_or(Warning::StoreFailed.bit(), AcqRel);
        }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.waiting.load(Acquire) != 0
    }

    pub fn take(&self, limiter: &Limiter) -> Option<String> {
        let claim =
            |warning: &Warning| self.waiting.fetch_and(!warning.bit(), AcqRel) & warning.bit() != 0;
        Warning::ALL
            .into_iter()
            .filter(claim)
            .find_map(|warning| self.message(warning, limiter))
    }

    fn message(&self, warning: Warning, limiter: &Limiter) -> Option<String> {
        Some(match warning {
            Warning::NoAddress => {
                "a request had no client address, so it and all like it share one \
                bucket per rule; behind a proxy on a Unix socket, add \"unix\" to trusted_proxies"
                    .into()
            }
            Warning::UntrustedProxy => "a private peer sent a forwarded header but is not in \
                trusted_proxies, so every client behind it is counted as that peer"
                .into(),
            Warning::Oversized => format!(
                "a request is over the limits of {MAX_PATH_BYTES} bytes for a path and \
                 {MAX_CLIENT_BYTES} for a client's key; such requests are denied"
            ),
            Warning::ReloadFailed => Arc::unwrap_or_clone(self.reload_error.swap(None)?),
            Warning::StoreFailed => format!(
                "the store failed, so on_store_error decides: {}",
                limiter.last_error()?
            ),
        })
    }
}
