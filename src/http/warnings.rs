//! Things that the operator should hear of once. The host takes them and logs them its own way.
//!
//! There is no lock here, so a process may fork at any moment.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use arc_swap::ArcSwapOption;

use super::{MAX_CLIENT_BYTES, MAX_PATH_BYTES};

#[derive(Clone, Copy)]
pub(super) enum Warning {
    NoAddress,
    UntrustedProxy,
    Oversized,
    ReloadFailed,
}

impl Warning {
    const ALL: [Self; 4] = [
        Self::NoAddress,
        Self::UntrustedProxy,
        Self::Oversized,
        Self::ReloadFailed,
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

    #[inline]
    pub fn any(&self) -> bool {
        self.waiting.load(Acquire) != 0
    }

    pub fn take(&self) -> Option<String> {
        let claim =
            |warning: &Warning| self.waiting.fetch_and(!warning.bit(), AcqRel) & warning.bit() != 0;
        Warning::ALL
            .into_iter()
            .filter(claim)
            .find_map(|warning| self.message(warning))
    }

    fn message(&self, warning: Warning) -> Option<String> {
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
        })
    }
}
