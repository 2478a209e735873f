//! A table in a file that every process on the host can map.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind as IoKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::header::{DAMAGED, Description, FIXED_WORDS};
use super::mapping::Mapping;
use super::os::{self, Lock};
use super::{BOARD_AT, Region, Wanted, size_for};
use crate::{Access, Clock, Error, ErrorKind};

/// A file can be removed between being opened and being locked, but not again and again.
const ATTEMPTS: usize = 4;

/// The end of a sentence that starts with the file's name.
type Fault = String;

/// Opens the table at `path`.
pub(crate) fn open(
    path: &Path,
    wanted: Wanted,
    access: Access,
    group: Option<&str>,
) -> Result<Region, Error> {
    let unknown = |name| Error::new(ErrorKind::Option, format!("there is no group {name:?}"));
    let group = group
        .map(|name| os::group_id(name).ok_or_else(|| unknown(name)))
        .transpose()?;
    let opener = Opener {
        path,
        wanted,
        access,
        group,
    };
    opener.open()
}

/// Removes the table file at `path` if no process has it open and no bucket in it is short of
/// tokens, and says whether it did. A process that opens it meanwhile gets a new one.
pub fn remove_if_unused(path: impl AsRef<Path>) -> Result<bool, Error> {
    remove_if_closed(path.as_ref(), Region::is_idle)
}

/// Removes the table file at `path` if no process has it open and it is `expendable`.
pub(crate) fn remove_if_closed(
    path: &Path,
    expendable: impl Fn(&Region) -> bool,
) -> Result<bool, Error> {
    // The caller says nothing of the table's clock, or of a group that this user shares it with.
    let own = (path.symlink_metadata().ok()).filter(|found| found.uid() == os::user_id());
    let open_on = |clock| {
        let opener = Opener {
            path,
            wanted: Wanted {
                capacity: None,
                clock,
            },
            access: Access::Existing,
            group: own.as_ref().map(Metadata::gid),
        };
        opener.open()
    };
    let region =
        open_on(Clock::default()).or_else(|error| open_on(Clock::Manual).map_err(|_| error))?;
    let remove = || {
        let file = region.file.as_ref().expect("the region is a file's");
        if !Lock::Removing.try_take(file)? || !expendable(&region) {
            return Ok(false);
        }
        fs::remove_file(path).map(|()| true)
    };
    remove().map_err(|error| error_in(path, &failed("removed")(error)))
}

fn error_in(path: &Path, fault: &str) -> Error {
    Error::new(ErrorKind::Store, format!("the table file {path:?} {fault}"))
}

fn failed(verb: &str) -> impl Fn(io::Error) -> Fault {
    move |error| format!("cannot be {verb}: {error}")
}

struct Opener<'a> {
    path: &'a Path,
    wanted: Wanted,
    access: Access,
    group: Option<u32>,
}

impl Opener<'_> {
    fn open(&self) -> Result<Region, Error> {
        (0..ATTEMPTS)
            .find_map(|_| self.attempt().transpose())
            .unwrap_or_else(|| Err("keeps being removed".to_owned()))
            .map_err(|fault| error_in(self.path, &fault))
    }

    /// `None` means that the file came or went meanwhile.
    fn attempt(&self) -> Result<Option<Region>, Fault> {
        let writes = self.access != Access::Look;
        // Without O_NONBLOCK, opening a FIFO would hang.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let opened = OpenOptions::new()
            .read(true)
            .write(writes)
            .custom_flags(flags)
            .open(self.path);
        let file = match opened {
            Ok(file) => file,
            Err(error) if error.kind() == IoKind::NotFound && self.access == Access::Create => {
                match self.create()? {
                    Some(file) => file,
                    None => return Ok(None),
                }
            }
            Err(_) if self.path.is_symlink() => {
                return Err("is a symbolic link: name the file itself".to_owned());
            }
            Err(error) => return Err(failed("opened")(error)),
        };
        let region = self.map(&file)?;
        let is_linked = file.metadata().map_err(failed("read"))?.nlink() > 0;
        Ok(is_linked.then_some(Region {
            file: Some(file),
            ..region
        }))
    }

    fn map(&self, file: &File) -> Result<Region, Fault> {
        let metadata = file.metadata().map_err(failed("read"))?;
        if !metadata.is_file() {
            return Err("is not a regular file".to_owned());
        }
        let found = Description::from_words(read_header(file)?, metadata.len())?;
        self.check_trust(&metadata)?;
        let len = size_for(found.capacity);
        if metadata.len() > len {
            return Err(DAMAGED.to_owned());
        }
        let writes = self.access != Access::Look;
        if writes || !found.manual_clock {
            found.satisfies(self.wanted.capacity, self.wanted.clock)?;
        }
        let mapping = Mapping::file(file, len as usize, writes).map_err(failed("mapped"))?;
        if !mapping.header().anchor.is_intact() {
            return Err(DAMAGED.to_owned());
        }
        if writes {
            allocate(file, len)?;
            mapping.warm_file();
        } else {
            mapping
                .check_readable()
                .map_err(failed("read, perhaps because its disk is full"))?;
        }
        join(file, &mapping, writes).map_err(failed("locked"))?;
        mapping.header().anchor.note_opening();
        let region = Region::shared(mapping, found, self.wanted.clock)?;
        if !writes {
            region.layout.forget_header_writes();
        }
        Ok(region)
    }

    /// Whoever can write the file can read its hash key, and crash its users by truncating it.
    fn check_trust(&self, metadata: &Metadata) -> Result<(), Fault> {
        let (owner, mode) = (metadata.uid(), metadata.mode() & 0o777);
        let in_group = self.group == Some(metadata.gid()) && mode & 0o070 != 0;
        if owner != os::user_id() && !in_group {
            Err(format!(
                "belongs to user {owner}: run as that user, or share it with the group option"
            ))
        } else if mode & 0o007 != 0 || (mode & 0o070 != 0 && !in_group) {
            Err(format!(
                "is open to other users (mode {mode:03o}, group {}): chmod it to 600, or to 660 \
                 and give that group as the group option",
                metadata.gid()
            ))
        } else {
            Ok(())
        }
    }

    /// Finishes a file under another name and links it into place, so that nobody ever sees half
    /// of one. It is sparse until it has won, or racing workers could fill the disk between them.
    /// `None` means that another process won.
    fn create(&self) -> Result<Option<File>, Fault> {
        let mut draft = self.path.as_os_str().to_owned();
        draft.push(format!(
            ".{:016x}.tmp",
            ahash::RandomState::new().hash_one(std::process::id())
        ));
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(0o600);
        let file = options.open(&draft).map_err(failed("created"))?;
        let description = self.wanted.description();
        let len = size_for(description.capacity);
        let linked = self
            .fill(&file, description)
            .and_then(|()| fs::hard_link(&draft, self.path));
        fs::remove_file(&draft).map_err(failed("created"))?;
        match linked {
            Err(error) if error.kind() == IoKind::AlreadyExists => Ok(None),
            Err(error) => Err(failed("created")(error)),
            Ok(()) => allocate(&file, len)
                .inspect_err(|_| {
                    // Left in place, it would refuse a smaller capacity in the same way.
                    if Lock::Removing.try_take(&file).is_ok_and(|taken| taken) {
                        fs::remove_file(self.path).ok();
                    }
                })
                .map(|()| Some(file)),
        }
    }

    fn fill(&self, file: &File, description: Description) -> io::Result<()> {
        file.set_len(size_for(description.capacity))?;
        os::allocate(file, BOARD_AT as u64)?;
        Mapping::file(file, BOARD_AT, true)?
            .header()
            .format(description);
        std::os::unix::fs::fchown(file, None, self.group)?;
        let mode = if self.group.is_some() { 0o660 } else { 0o600 };
        file.set_permissions(Permissions::from_mode(mode))?;
        Lock::InUse.take(file)?;
        file.sync_all()
    }
}

fn allocate(file: &File, len: u64) -> Result<(), Fault> {
    os::allocate(file, len).map_err(|error| {
        format!(
            "cannot be given its {len} bytes: {error}. Choose another disk or a smaller capacity"
        )
    })
}

/// Reads with a system call: a mapping of a foreign or short file is not safe to touch.
fn read_header(file: &File) -> Result<[u64; FIXED_WORDS], Fault> {
    let mut bytes = [0; FIXED_WORDS * 8];
    file.read_at(&mut bytes, 0).map_err(failed("read"))?;
    Ok(std::array::from_fn(|index| {
        u64::from_ne_bytes(bytes.as_chunks().0[index])
    }))
}

/// Becomes one of the table's users, after moving its time to this boot if it has none.
fn join(file: &File, mapping: &Mapping, writes: bool) -> io::Result<()> {
    let anchor = &mapping.header().anchor;
    let excludes_others = writes && anchor.is_stale();
    if excludes_others {
        Lock::Opening.take(file)?;
    }
    if (excludes_others || !writes) && anchor.is_stale() && !Lock::InUse.is_held_by_others(file)? {
        anchor.move_to_this_boot();
    }
    if writes {
        Lock::InUse.take(file)?;
    }
    if excludes_others {
        Lock::Opening.release(file)?;
    }
    Ok(())
}
