//! Opening a limiter.

use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::time::Duration;

use super::Limiter;
use super::published::Published;
use super::remote::RemoteOptions;
use crate::hash::mix;
use crate::options::check_capacity;
use crate::region::{Region, Wanted, file};
use crate::{Access, Clock, Error, ErrorKind, Limit, Lineage, MAX_KEY_LEN, OnStoreError, WhenFull};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_mins(10);

/// The options of a [`Limiter`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    limit: Limit,
    store: PathBuf,
    local_store: Option<PathBuf>,
    memory: Option<CallersMemory>,
    name: String,
    group: Option<String>,
    access: Access,
    wanted: Wanted,
    when_full: WhenFull,
    idle_timeout: Duration,
    pub(super) remote: RemoteOptions,
}

#[derive(Clone, Copy)]
struct CallersMemory(NonNull<u8>, usize);

// SAFETY: the memory is only ever reached through atomics.
unsafe impl Send for CallersMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for CallersMemory {}

/// What a `store` option names.
pub(crate) enum Place<'a> {
    Memory,
    File(&'a Path),
    Url(&'a str),
}

impl<'a> Place<'a> {
    pub(crate) fn of(store: &'a Path) -> Result<Self, Error> {
        let Some(text) = store.to_str().map(str::trim) else {
            return Ok(Self::File(store));
        };
        // A mistyped URL must not become a file, which no other host would share.
        let looks_remote = text
            .split('/')
            .next()
            .is_some_and(|first| first.contains([':', '@']));
        if text.eq_ignore_ascii_case("memory") {
            Ok(Self::Memory)
        } else if looks_remote {
            Ok(Self::Url(text))
        } else if text.is_empty() {
            Err(Error::new(
                ErrorKind::Option,
                "the store is empty: give memory, a path or a URL",
            ))
        } else {
            Ok(Self::File(store))
        }
    }
}

impl Builder {
    pub(super) fn new(limit: Limit) -> Self {
        Self {
            limit,
            store: "memory".into(),
            local_store: None,
            memory: None,
            name: String::new(),
            group: None,
            access: Access::default(),
            wanted: Wanted::default(),
            when_full: WhenFull::default(),
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            remote: RemoteOptions::default(),
        }
    }

    /// Where the buckets are: `memory` (the default) for this process, a file's path for every
    /// process on the host that opens it, or a Redis URL for every host.
    pub fn store(self, store: impl Into<PathBuf>) -> Self {
        Self {
            store: store.into(),
            ..self
        }
    }

    /// With a remote store, the file for this host's own table, which holds its counters and
    /// answers in an outage. Without one, each process has its own.
    pub fn local_store(self, path: impl Into<PathBuf>) -> Self {
        Self {
            local_store: Some(path.into()),
            ..self
        }
    }

    /// Keeps the table in memory that the caller provides, such as an nginx zone, which needs
    /// [`memory_size`](crate::memory_size) bytes. Zeroed memory becomes a new table, and a table
    /// that is already there is used as it is. With a remote store, it is this host's own table.
    ///
    /// # Safety
    /// The `len` bytes at `memory` must outlive the limiter, and be changed by nothing but spile.
    pub unsafe fn memory(self, memory: NonNull<u8>, len: usize) -> Self {
        Self {
            memory: Some(CallersMemory(memory, len)),
            ..self
        }
    }

    /// Keeps limiters that share a store apart. The default is empty.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Shares a table file with a group, given by name or number. By default it is its owner's.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self {
            group: Some(group.into()),
            ..self
        }
    }

    /// What opening may do to a table file.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// How many buckets can be short of tokens within one millisecond, at 32 bytes each. The
    /// default is 1,000,000, or what an existing table has.
    pub fn capacity(mut self, capacity: u64) -> Self {
        self.wanted.capacity = Some(capacity);
        self
    }

    /// What happens to a new key past capacity.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// A bucket that has been full this long no longer counts as tracked. The default is ten
    /// minutes. Its slot is free as soon as it is full, and spent tokens are never forgiven.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self {
            idle_timeout,
            ..self
        }
    }

    /// The source of time.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.wanted.clock = clock;
        self
    }

    /// One deadline for a whole call to a remote store. The default is 100 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.remote.timeout = timeout;
        self
    }

    /// Who answers when a remote store fails.
    pub fn on_store_error(mut self, on_store_error: OnStoreError) -> Self {
        self.remote.on_store_error = on_store_error;
        self
    }

    /// Fails on a bad option, a table file that cannot be used, or a password or certificate that
    /// the server rejects, but not on an outage.
    pub fn build(self) -> Result<Limiter, Error> {
        self.wanted.capacity.map(check_capacity).transpose()?;
        if self.name.len() > MAX_KEY_LEN {
            let message = format!(
                "a name is at most {MAX_KEY_LEN} bytes, not {}",
                self.name.len()
            );
            return Err(Error::new(ErrorKind::Option, message));
        }
        let (url, path) = match Place::of(&self.store)? {
            Place::Memory => (None, None),
            Place::File(path) => (None, Some(path)),
            Place::Url(url) => (Some(url), None),
        };
        let remote = self.remote.open(url, &self.name)?;
        let local_store = self.local_store.as_deref().filter(|_| remote.is_some());
        let region = self.open_region(path.or(local_store))?;
        Ok(Limiter {
            own: Published::new(&Lineage::new(self.limit)),
            used_limits: Default::default(),
            name_hash: mix(region.hasher.hash(self.name.as_bytes())),
            name: self.name,
            when_full: self.when_full,
            idle_timeout: self.idle_timeout,
            region,
            remote,
        })
    }

    fn open_region(&self, path: Option<&Path>) -> Result<Region, Error> {
        match (path, self.memory) {
            (None, None) => Region::private(self.wanted),
            (Some(path), None) => file::open(path, self.wanted, self.access, self.group.as_deref()),
            // SAFETY: promised by the caller of `memory`.
            (None, Some(CallersMemory(memory, len))) => unsafe {
                Region::borrowed(memory, len, self.wanted)
            },
            (Some(_), Some(_)) => Err(Error::new(
                ErrorKind::Option,
                "give a table file or memory, not both",
            )),
        }
    }
}
