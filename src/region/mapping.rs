//! Raw memory, and the one place where it is taken for atomics.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{NonNull, null_mut};

use super::header::Header;
use super::{ALIGNMENT, BOARD_AT, LINES_AT};
use crate::metrics::Board;
use crate::table::Line;

const HUGE_PAGE: usize = 2 << 20;
/// A larger table is brought in as it is used, so that a mistyped capacity exhausts nothing.
const MOST_TO_WARM: usize = 1 << 30;
/// The same on every processor, but missing from `libc` for some.
const MADV_COLLAPSE: i32 = 25;

/// Memory that is laid out as a header, a board and lines.
pub(super) struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// What to unmap, unless the memory is the caller's.
    owned: Option<(*mut libc::c_void, usize)>,
}

// SAFETY: the memory is reached only through atomics, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed memory of this process's own. After a fork each process has a copy.
    pub(super) fn private(len: usize) -> io::Result<Self> {
        let mapping = Self::map(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
        mapping.warm(&[libc::MADV_POPULATE_WRITE]);
        Ok(mapping)
    }

    /// A file. Unless it is `shared`, what is written stays in this process.
    pub(super) fn file(file: &File, len: usize, shared: bool) -> io::Result<Self> {
        Self::map(
            len,
            if shared {
                libc::MAP_SHARED
            } else {
                libc::MAP_PRIVATE
            },
            file.as_raw_fd(),
        )
    }

    /// Maps at a multiple of the huge page size, as a file's huge pages must be.
    fn map(len: usize, flags: i32, fd: i32) -> io::Result<Self> {
        let (room, unbacked) = (len + HUGE_PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let reserved = mapped(unsafe { libc::mmap(null_mut(), room, 0, unbacked, -1, 0) })?;
        let mapping = Self {
            // SAFETY: the offset is less than a huge page, for which there is room.
            start: unsafe { reserved.add(reserved.align_offset(HUGE_PAGE)) },
            len,
            owned: Some((reserved.as_ptr().cast(), room)),
        };
        let (start, access) = (mapping.start.as_ptr(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: this replaces only a part of what was just reserved.
        mapped(unsafe { libc::mmap(start.cast(), len, access, flags | libc::MAP_FIXED, fd, 0) })?;
        if len >= HUGE_PAGE {
            // It only speeds things up, so a kernel without huge pages is no error.
            mapping.advise(libc::MADV_HUGEPAGE).ok();
        }
        Ok(mapping)
    }

    /// Brings a file's pages in, as huge ones on tmpfs, without marking them as written.
    pub(super) fn warm_file(&self) {
        self.warm(&[libc::MADV_POPULATE_READ, MADV_COLLAPSE]);
    }

    /// Takes the page faults now, so that no check does. An older kernel declines, harmlessly.
    fn warm(&self, advice: &[i32]) {
        for &advice in advice.iter().filter(|_| self.len <= MOST_TO_WARM) {
            self.advise(advice).ok();
        }
    }

    /// Fails, rather than raising SIGBUS later, if the file has holes that a full tmpfs cannot back.
    pub(super) fn check_readable(&self) -> io::Result<()> {
        let error = self.advise(libc::MADV_POPULATE_READ).err();
        error
            .filter(|error| error.raw_os_error() == Some(libc::EFAULT))
            .map_or(Ok(()), Err)
    }

    fn advise(&self, advice: i32) -> io::Result<()> {
        // SAFETY: the range is this mapping, and the advice given here leaves its contents alone.
        super::os::succeeded(unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, advice) })
    }

    /// The part of the caller's memory that is aligned for a table.
    ///
    /// # Safety
    /// The memory must outlive the mapping, and be changed by nothing but spile meanwhile.
    pub(super) unsafe fn borrowed(memory: NonNull<u8>, len: usize) -> Self {
        let skip = memory.align_offset(ALIGNMENT).min(len);
        // SAFETY: `skip` is within the memory.
        let start = unsafe { memory.add(skip) };
        Self {
            start,
            len: len - skip,
            owned: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn header(&self) -> &Header {
        &self.atomics(0, 1)[0]
    }

    /// # Panics
    /// If the memory is too small for that many lines.
    pub(super) fn with_lines(self, count: usize) -> Layout {
        Layout {
            board: NonNull::from(&self.atomics(BOARD_AT, 1)[0]),
            lines: NonNull::from(self.atomics(LINES_AT, count)),
            mapping: self,
        }
    }

    fn atomics<T: Atomics>(&self, offset: usize, count: usize) -> &[T] {
        assert!(offset + count * size_of::<T>() <= self.len);
        let first = self.start.as_ptr().wrapping_add(offset).cast::<T>();
        // SAFETY: the range is in bounds, and `start` and every offset are multiples of
        // `ALIGNMENT`. `T` is valid whatever any process stores in it.
        unsafe { std::slice::from_raw_parts(first, count) }
    }
}

fn mapped(address: *mut libc::c_void) -> io::Result<NonNull<u8>> {
    let start = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED);
    start.ok_or_else(io::Error::last_os_error)
}

/// A mapping whose parts have been found to be in bounds, so that no check has to ask.
pub(super) struct Layout {
    board: NonNull<Board>,
    lines: NonNull<[Line]>,
    mapping: Mapping,
}

// SAFETY: both pointers stand for shared references to atomics.
unsafe impl Send for Layout {}
// SAFETY: as for `Send`.
unsafe impl Sync for Layout {}

impl Layout {
    /// For a file that is not shared. Writing to its header copied a page, which no longer follows
    /// the file, and a page of over 4 KiB has counters on it too.
    pub(super) fn forget_header_writes(&self) {
        let header = self.mapping.start.as_ptr().cast();
        // SAFETY: the page is this mapping's, and holds only atomics. It goes back to the file's.
        unsafe { libc::madvise(header, BOARD_AT, libc::MADV_DONTNEED) };
    }

    #[inline(always)]
    pub(super) fn board(&self) -> &Board {
        // SAFETY: it was a reference into the mapping, which `self` keeps.
        unsafe { self.board.as_ref() }
    }

    #[inline(always)]
    pub(super) fn lines(&self) -> &[Line] {
        // SAFETY: as for the board.
        unsafe { self.lines.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some((address, len)) = self.owned {
            // SAFETY: this is what `map` mapped, and every reference into it borrows `self`.
            unsafe { libc::munmap(address, len) };
        }
    }
}

/// Types that hold nothing but atomic integers and padding.
trait Atomics {}
impl Atomics for Header {}
impl Atomics for Board {}
impl Atomics for Line {}

const _: () = assert!(align_of::<Board>() <= ALIGNMENT && align_of::<Line>() <= ALIGNMENT);
