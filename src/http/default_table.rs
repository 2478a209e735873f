//! The table file of a policy that names no store: `DIR/spile-UID/HASH.table`.
//!
//! Beside each table, a link named `HASH.policy` leads to its policy.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use siphasher::sip::SipHasher13;

use crate::region::file::remove_if_closed;
use crate::region::os::user_id;
use crate::{Access, Error, ErrorKind, remove_if_unused};

/// logind empties `/dev/shm` of an ordinary user's files when the user logs out.
const FIRST_ORDINARY_USER: u32 = 1000;
/// Docker's `/dev/shm` holds 64 MB, which two tables would overflow.
const LEAST_SHARED_MEMORY: u64 = 1 << 30;

/// A file keeps its size, so each capacity has its own.
pub(super) fn path_for(policy: &Path, capacity: u64) -> PathBuf {
    let hash = SipHasher13::new_with_keys(capacity, 0).hash(policy.as_os_str().as_bytes());
    // Neither test depends on the environment, so a service and an operator's shell agree.
    let in_memory = user_id() < FIRST_ORDINARY_USER && shared_memory_bytes() >= LEAST_SHARED_MEMORY;
    let parent = if in_memory { "/dev/shm" } else { "/tmp" };
    format!("{parent}/spile-{}/{hash:016x}.table", user_id()).into()
}

fn shared_memory_bytes() -> u64 {
    // SAFETY: the struct is plain numbers, for which zeros are valid.
    let mut stats: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid for the call. If it fails, the size stays zero.
    unsafe { libc::statvfs(c"/dev/shm".as_ptr(), &mut stats) };
    stats.f_blocks.saturating_mul(stats.f_frsize)
}

/// Makes the private folder. A new table first clears out the leftovers, so they cannot pile up.
pub(super) fn prepare(table: &Path, policy: &Path, access: Access) -> Result<(), Error> {
    let folder = table.parent().unwrap_or(table);
    if access != Access::Create {
        return Ok(());
    }
    make_private(folder).map_err(|cause| {
        let message = format!("the folder {folder:?} cannot hold the policy's table: {cause}; give the policy a `store`");
        Error::new(ErrorKind::Store, message)
    })?;
    if !table.exists() {
        remove_leftovers(folder, table);
    }
    // Without the link, the table is only removed later.
    symlink(policy, table.with_extension("policy")).ok();
    Ok(())
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user_id() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(
            "it must be this user's own folder, with mode 700",
        ));
    }
    Ok(())
}

/// A table that nobody has open goes once its buckets are all full, or its policy is gone.
fn remove_leftovers(folder: &Path, except: &Path) {
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    for table in
        paths.filter(|path| path != except && path.extension().is_some_and(|end| end == "table"))
    {
        let link = table.with_extension("policy");
        let is_orphan = link.is_symlink() && link.try_exists().is_ok_and(|exists| !exists);
        let removed = if is_orphan {
            remove_if_closed(&table, |_| true)
        } else {
            remove_if_unused(&table)
        };
        if removed == Ok(true) {
            fs::remove_file(link).ok();
        }
    }
}
