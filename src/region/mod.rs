//! The memory that a table lives in: this process's own, a file, or the caller's.
//!
//! All three are laid out alike, with no pointers: a header, the board of counters, the lines of
//! slots.

mod anchor;
pub(crate) mod file;
mod header;
mod mapping;
pub(crate) mod os;

use std::ptr::NonNull;

use header::{DAMAGED, Description};
use mapping::{Layout, Mapping};

use crate::clock::Timer;
use crate::hash::KeyHasher;
use crate::metrics::Board;
use crate::table::{Line, Table, groups_for};
use crate::{Clock, DEFAULT_CAPACITY, Error, ErrorKind, WhenFull};

const ALIGNMENT: usize = 128;
const BOARD_AT: usize = 4096;
const LINES_AT: usize = BOARD_AT + size_of::<Board>().next_multiple_of(4096);

fn size_for(capacity: u64) -> u64 {
    LINES_AT as u64 + 2 * groups_for(capacity) * size_of::<Line>() as u64
}

/// How many bytes [`Builder::memory`](crate::Builder::memory) needs for a table of `capacity`:
/// 32 for each bucket, and a constant.
pub fn memory_size(capacity: u64) -> Result<usize, Error> {
    crate::options::check_capacity(capacity)?;
    Ok(size_for(capacity) as usize + ALIGNMENT)
}

/// What the opener asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted {
    /// `None` takes what an existing table has.
    pub(crate) capacity: Option<u64>,
    pub(crate) clock: Clock,
}

impl Wanted {
    fn description(self) -> Description {
        Description::new(self.capacity.unwrap_or(DEFAULT_CAPACITY), self.clock)
    }
}

pub(crate) struct Region {
    layout: Layout,
    /// Holds the lock that says that a table file is in use.
    file: Option<std::fs::File>,
    pub(crate) hasher: KeyHasher,
    pub(crate) timer: Timer,
    pub(crate) capacity: u64,
    /// The same for every region of one table, within a process.
    pub(crate) identity: u64,
}

impl Region {
    pub(crate) fn private(wanted: Wanted) -> Result<Self, Error> {
        let capacity = wanted.capacity.unwrap_or(DEFAULT_CAPACITY);
        let len = size_for(capacity);
        let mapping = Mapping::private(len as usize).map_err(|error| {
            let message = format!("a capacity of {capacity} needs {len} bytes: {error}");
            Error::new(ErrorKind::Store, message)
        })?;
        let hasher = KeyHasher::Private(ahash::RandomState::new());
        Ok(Self::new(
            mapping,
            capacity,
            hasher,
            Timer::new(wanted.clock, 0),
        ))
    }

    /// # Safety
    /// As for [`Builder::memory`](crate::Builder::memory).
    pub(crate) unsafe fn borrowed(
        memory: NonNull<u8>,
        len: usize,
        wanted: Wanted,
    ) -> Result<Self, Error> {
        // SAFETY: the caller promises the same.
        let mapping = unsafe { Mapping::borrowed(memory, len) };
        Self::attach(mapping, wanted).map_err(|fault| {
            Error::new(
                ErrorKind::Store,
                format!("the memory of {len} bytes {fault}"),
            )
        })
    }

    fn attach(mapping: Mapping, wanted: Wanted) -> Result<Self, String> {
        let len = mapping.len() as u64;
        if len < size_for(1) || mapping.header().is_blank() {
            let description = wanted.description();
            let (capacity, needed) = (description.capacity, size_for(description.capacity));
            if len < needed {
                let needed = needed + ALIGNMENT as u64;
                return Err(format!(
                    "is too small: a capacity of {capacity} needs {needed}"
                ));
            }
            mapping.header().format(description);
        }
        let found = Description::from_words(mapping.header().words(), len)?;
        found.satisfies(wanted.capacity, wanted.clock)?;
        Self::shared(mapping, found, wanted.clock)
    }

    fn shared(mapping: Mapping, found: Description, clock: Clock) -> Result<Self, String> {
        let offset_ns = mapping.header().anchor.offset_ns().ok_or(DAMAGED)?;
        let timer = Timer::new(
            if found.manual_clock {
                Clock::Manual
            } else {
                clock
            },
            offset_ns,
        );
        Ok(Self::new(
            mapping,
            found.capacity,
            KeyHasher::Shared(found.hasher()),
            timer,
        ))
    }

    fn new(mapping: Mapping, capacity: u64, hasher: KeyHasher, timer: Timer) -> Self {
        // Each table has a random hash key of its own.
        let identity = hasher.hash(b"identity");
        Self {
            layout: mapping.with_lines(2 * groups_for(capacity) as usize),
            file: None,
            hasher,
            timer,
            capacity,
            identity,
        }
    }

    #[inline(always)]
    pub(crate) fn lines(&self) -> &[Line] {
        self.layout.lines()
    }

    #[inline(always)]
    pub(crate) fn board(&self) -> &Board {
        self.layout.board()
    }

    #[inline(always)]
    pub(crate) fn table<'a>(&'a self, when_full: WhenFull) -> Table<'a> {
        Table {
            lines: self.lines(),
            timer: &self.timer,
            when_full,
            evictions: self.board(),
        }
    }

    /// Whether every bucket is full.
    pub(crate) fn is_idle(&self) -> bool {
        self.table(WhenFull::Evict).census(0, usize::MAX).0 == 0
    }
}

impl crate::table::Evictions for Board {
    fn count_one(&self) {
        self.count(crate::metrics::Counter::Evicted);
    }
}
