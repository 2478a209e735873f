//! The tags of calls that are ready, behind one descriptor.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::Wake;

use crate::store::process::lock;

pub(crate) struct Mailbox {
    /// An eventfd. It is readable exactly while `ready` is not empty, and changes under its lock.
    bell: File,
    ready: Mutex<VecDeque<Arc<Ticket>>>,
}

/// A call's waker, which puts its tag in a mailbox.
pub(super) struct Ticket {
    tag: u64,
    is_void: AtomicBool,
    mailbox: Weak<Mailbox>,
}

impl Mailbox {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        // SAFETY: the call takes no pointers.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is open, and nothing else owns it.
        let bell = unsafe { File::from_raw_fd(fd) };
        Ok(Arc::new(Self {
            bell,
            ready: Mutex::default(),
        }))
    }

    pub(super) fn fd(&self) -> RawFd {
        self.bell.as_raw_fd()
    }

    pub(super) fn ticket(self: &Arc<Self>, tag: u64) -> Arc<Ticket> {
        Arc::new(Ticket {
            tag,
            is_void: false.into(),
            mailbox: Arc::downgrade(self),
        })
    }

    /// Moves tags into `tags`, and says how many.
    pub(super) fn collect(&self, tags: &mut [u64]) -> usize {
        let mut ready = lock(&self.ready);
        let mut count = 0;
        while count < tags.len()
            && let Some(ticket) = ready.pop_front()
        {
            if !ticket.is_void.load(Ordering::Relaxed) {
                tags[count] = ticket.tag;
                count += 1;
            }
        }
        if ready.is_empty() {
            // This fails only if the bell was silent already.
            let _ = (&self.bell).read(&mut [0; 8]);
        }
        count
    }
}

impl Ticket {
    pub(super) fn void(&self) {
        self.is_void.store(true, Ordering::Relaxed);
    }
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let Some(mailbox) = self
            .mailbox
            .upgrade()
            .filter(|_| !self.is_void.load(Ordering::Relaxed))
        else {
            return;
        };
        let mut ready = lock(&mailbox.ready);
        if ready.is_empty() {
            // This fails only if the count would overflow, and it is zero.
            let _ = (&mailbox.bell).write(&1u64.to_ne_bytes());
        }
        ready.push_back(self);
    }
}
