//! A mapped file beside private memory.

use spile::Limiter;

use crate::harness::{Harness, PASS, Pass, pass, timed};
use crate::traffic::Traffic;
use crate::{generous, warmed};

/// A pass in which a forked process takes every other half of the requests.
fn two_processes<'a>(limiter: &'a Limiter, requests: &'a [String]) -> Pass<'a> {
    let (ours, theirs) = requests.split_at(requests.len() / 2);
    let count = |part: &[String]| part.iter().filter(|key| limiter.allow(key)).count();
    Box::new(move || {
        let (mut ready, mut done) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        // SAFETY: there is no other thread, and the child ends without running destructors.
        let child = unsafe { libc::fork() };
        // A first round pays for the page tables that a fork leaves behind.
        count(if child == 0 { theirs } else { ours });
        if child == 0 {
            signal(&mut done.1, 0);
            await_signal(&mut ready.0);
            signal(&mut done.1, count(theirs));
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(0) };
        }
        await_signal(&mut done.0);
        signal(&mut ready.1, 0);
        let time = timed(PASS, || count(ours) + await_signal(&mut done.0));
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
        time
    })
}

fn signal(pipe: &mut impl std::io::Write, number: usize) {
    pipe.write_all(&number.to_ne_bytes()).unwrap();
}

fn await_signal(pipe: &mut impl std::io::Read) -> usize {
    let mut bytes = [0; 8];
    pipe.read_exact(&mut bytes).unwrap();
    usize::from_ne_bytes(bytes)
}

pub fn rows(harness: &mut Harness) {
    let rows = [
        ("Mapped file on tmpfs, 1,000,000 keys", "/dev/shm", 1),
        (
            "Mapped file on tmpfs, 2 processes, 1,000,000 keys",
            "/dev/shm",
            2,
        ),
        (
            "Mapped file on disk, 1,000,000 keys",
            env!("CARGO_TARGET_TMPDIR"),
            1,
        ),
    ];
    for (work, parent, workers) in rows {
        if !harness.wants(work) {
            continue;
        }
        let traffic = Traffic::uniform(1_000_000);
        let folder = tempfile::tempdir_in(parent).unwrap();
        let file = warmed(
            Limiter::builder(generous()).store(folder.path().join("table")),
            &traffic,
        );
        let requests = &traffic.requests;
        let on_file = match workers {
            1 => pass(requests, 1, PASS, |key| file.allow(key)),
            _ => two_processes(&file, requests),
        };
        let private = warmed(Limiter::builder(generous()), &traffic);
        let in_memory = pass(requests, workers, PASS, |key| private.allow(key));
        harness.row(work, "0.8", on_file, vec![("spile in memory", in_memory)]);
    }
}
