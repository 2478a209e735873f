//! Notices that a policy file has changed.
//!
//! Requests do the looking, twice a second at most. With no thread, watching survives `fork`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clock::kernel_ns;

const INTERVAL_NS: u64 = 500_000_000;
/// A file changed more recently than this may be half written.
const SETTLING_TIME: Duration = Duration::from_millis(250);

/// One version of a file, or its absence.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Stamp {
    id: u64,
    changed_ns: u64,
    pub is_empty: bool,
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        let Ok(file) = path.metadata() else {
            return Self::default();
        };
        let changed_ns = (file.ctime() as u64)
            .wrapping_mul(1_000_000_000)
            .wrapping_add(file.ctime_nsec() as u64);
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((
            file.dev(),
            file.ino(),
            file.len(),
            changed_ns,
        ));
        Self {
            id,
            changed_ns,
            is_empty: file.len() == 0,
        }
    }

    fn has_settled(&self) -> bool {
        Duration::from_nanos(kernel_ns(libc::CLOCK_REALTIME).abs_diff(self.changed_ns))
            >= SETTLING_TIME
    }
}

pub(super) struct Watch {
    next_look_ns: AtomicU64,
    /// The last version that was loaded or found wanting.
    seen: AtomicU64,
}

impl Watch {
    pub fn new(loaded: Stamp) -> Self {
        Self {
            next_look_ns: AtomicU64::new(0),
            seen: AtomicU64::new(loaded.id),
        }
    }

    /// True for one caller in each interval.
    #[inline]
    pub fn is_due(&self) -> bool {
        let (now_ns, due_ns) = (
            kernel_ns(libc::CLOCK_MONOTONIC_COARSE),
            self.next_look_ns.load(Relaxed),
        );
        now_ns >= due_ns
            && self
                .next_look_ns
                .compare_exchange(due_ns, now_ns + INTERVAL_NS, Relaxed, Relaxed)
                .is_ok()
    }

    /// The file's new version, once it has stopped changing.
    pub fn change(&self, path: &Path) -> Option<Stamp> {
        Some(Stamp::of(path))
            .filter(|stamp| stamp.id != self.seen.load(Relaxed) && stamp.has_settled())
    }

    pub fn mark_seen(&self, stamp: Stamp) {
        self.seen.store(stamp.id, Relaxed);
    }
}
