//! The limiter on real threads, more of them than there are cores.

#[path = "../common/allocator.rs"]
mod allocator;
mod capacity;
#[path = "../common/mod.rs"]
mod common;
mod memory;
mod racing;
mod witness;

use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};

use common::limit;
use spile::{Builder, Clock, Limit, Limiter};

const THREADS: u64 = 8;
const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

/// Each test wants every core, and one measures the whole process's memory.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn manual(limit: Limit, capacity: u64) -> Builder {
    Limiter::builder(limit)
        .clock(Clock::Manual)
        .capacity(capacity)
}

/// Starts `work` on every thread at once, given the thread's number, and adds up the results.
fn on_threads(work: impl Fn(u64) -> u64 + Sync) -> u64 {
    let start = Barrier::new(THREADS as usize);
    std::thread::scope(|scope| {
        let (start, work) = (&start, &work);
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads.into_iter().map(|it| it.join().unwrap()).sum()
    })
}

/// Checks each key once, and counts the grants.
fn grants(limiter: &Limiter, keys: impl IntoIterator<Item = u64>) -> u64 {
    let granted = |key: &u64| limiter.allow(key.to_le_bytes());
    keys.into_iter().filter(granted).count() as u64
}
