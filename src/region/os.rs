//! The system calls on table files that the standard library lacks.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

/// How long to wait for a lock that is only ever held for a moment, unless its holder is stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Locks on single bytes of the file. They belong to the open file, so they pass through a fork.
/// A mapping alone does not keep them on overlayfs, so the region keeps the file open.
#[derive(Clone, Copy)]
pub(super) enum Lock {
    /// Held alone while deciding whether the host has rebooted.
    Opening,
    /// Shared by everyone who has the table mapped.
    InUse,
    /// The same byte held alone, while removing the file.
    Removing,
}

impl Lock {
    pub(super) fn try_take(self, file: &File) -> io::Result<bool> {
        let kind = if matches!(self, Self::InUse) {
            libc::F_RDLCK
        } else {
            libc::F_WRLCK
        };
        match self.call(file, libc::F_OFD_SETLK, kind) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub(super) fn take(self, file: &File) -> io::Result<()> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        while !self.try_take(file)? {
            if Instant::now() > deadline {
                return Err(io::Error::other("another process keeps it locked"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub(super) fn release(self, file: &File) -> io::Result<()> {
        self.call(file, libc::F_OFD_SETLK, libc::F_UNLCK).map(drop)
    }

    pub(super) fn is_held_by_others(self, file: &File) -> io::Result<bool> {
        Ok(self.call(file, libc::F_OFD_GETLK, libc::F_WRLCK)? != libc::F_UNLCK)
    }

    fn call(self, file: &File, command: i32, kind: i32) -> io::Result<i32> {
        let mut lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: if matches!(self, Self::Opening) { 0 } else { 1 },
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: these commands take a pointer to one `flock`.
        succeeded(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
        Ok(lock.l_type.into())
    }
}

/// Reserves the file's blocks, so that a full disk cannot turn a later write into a SIGBUS.
/// `posix_fallocate` will not do: its fallback writes to a file that others are using.
pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
    loop {
        // SAFETY: the call takes no pointer.
        match succeeded(unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, len as libc::off_t) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

pub(crate) fn user_id() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// The number of a group that is given by name or by number.
pub(super) fn group_id(group: &str) -> Option<u32> {
    group.parse().ok().or_else(|| {
        let name = CString::new(group).ok()?;
        let mut entry = std::mem::MaybeUninit::<libc::group>::uninit();
        // The entry lists the group's members, so it can be long.
        let mut strings = vec![0; 1 << 20];
        let mut found = std::ptr::null_mut();
        // SAFETY: every pointer is valid for the call, and the buffer's length goes with it.
        unsafe {
            libc::getgrnam_r(
                name.as_ptr(),
                entry.as_mut_ptr(),
                strings.as_mut_ptr(),
                strings.len(),
                &mut found,
            )
        };
        // SAFETY: `found` is null, or points to `entry`, which the call has filled.
        unsafe { found.as_ref() }.map(|entry| entry.gr_gid)
    })
}

pub(super) fn succeeded(status: i32) -> io::Result<()> {
    if status == -1 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
