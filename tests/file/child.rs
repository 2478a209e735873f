//! Forked children, and memory that is shared with them.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

/// Killed when it is dropped, or when the thread that forked it ends.
pub struct Child(Option<libc::pid_t>);

impl Child {
    pub fn fork(work: impl FnOnce()) -> Self {
        // SAFETY: the child takes no lock that another test can hold, and never returns from here.
        let pid = succeeded(unsafe { libc::fork() });
        if pid == 0 {
            // SAFETY: the call takes only numbers.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
            let panic = catch_unwind(AssertUnwindSafe(work)).err();
            // The harness's capture of the message would be lost with the child.
            if let Some(panic) = &panic {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied());
                writeln!(io::stderr(), "in a child: {}", message.unwrap_or("?")).ok();
            }
            // SAFETY: the call only ends the process.
            unsafe { libc::_exit(panic.is_some().into()) };
        }
        Self(Some(pid))
    }

    #[track_caller]
    pub fn join(mut self) {
        assert_eq!(self.wait(), 0, "the child's wait status");
    }

    /// Returns once the child has stopped.
    pub fn stop(&mut self) {
        self.signal(libc::SIGSTOP);
        assert!(libc::WIFSTOPPED(self.wait()), "the child had ended");
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    pub fn kill(&mut self) {
        self.signal(libc::SIGKILL);
        assert_eq!(
            libc::WTERMSIG(self.wait()),
            libc::SIGKILL,
            "the child had ended"
        );
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the call takes only numbers, and the process is a child that is not yet reaped.
        succeeded(unsafe { libc::kill(self.0.unwrap(), signal) });
    }

    fn wait(&mut self) -> i32 {
        let mut status = 0;
        // SAFETY: `status` is an integer that the call may write to.
        succeeded(unsafe { libc::waitpid(self.0.unwrap(), &mut status, libc::WUNTRACED) });
        self.0.take_if(|_| !libc::WIFSTOPPED(status));
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.signal(libc::SIGKILL);
            self.wait();
        }
    }
}

/// Runs `work` in `count` children, which all start at once, and waits for them.
pub fn race(count: usize, work: impl Fn()) {
    let (start, mut go) = io::pipe().unwrap();
    let wait_and_work = || {
        io::Read::read_exact(&mut &start, &mut [0]).unwrap();
        work();
    };
    let children: Vec<_> = (0..count).map(|_| Child::fork(wait_and_work)).collect();
    go.write_all(&vec![0; count]).unwrap();
    children.into_iter().for_each(Child::join);
}

/// Zeroed memory that later children share. It is never unmapped.
pub fn shared_memory(len: usize) -> NonNull<u8> {
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_SHARED | libc::MAP_ANONYMOUS,
    );
    // SAFETY: the kernel chooses the address, so no existing memory is replaced.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), len, protection, flags, -1, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    NonNull::new(address.cast()).unwrap()
}

pub fn shared<T: Sync>(value: T) -> &'static T {
    let place = shared_memory(size_of::<T>()).cast();
    // SAFETY: the memory is new, large enough, and aligned to a page.
    unsafe { place.write(value) };
    // SAFETY: it has just been written, and is never unmapped.
    unsafe { place.as_ref() }
}

#[track_caller]
pub fn succeeded(status: i32) -> i32 {
    assert!(status != -1, "{}", io::Error::last_os_error());
    status
}
