//! The logs' requests in time order, ready to be played.

use std::path::PathBuf;

use spile::log::{Entry, Timeline, TimelineBuilder};
use spile::{Limiter, MAX_CAPACITY};

use super::input::{self, Contents};
use super::progress;
use crate::Result;

const REQUESTS_PER_PROGRESS_STEP: u64 = 1 << 16;
const MIN_CAPACITY: u64 = 1024;

pub struct Recording {
    pub contents: Contents,
    pub first_ns: u64,
    pub last_ns: u64,
    timeline: Timeline,
}

impl Recording {
    /// `encode` appends whatever the replay will need to know of a request.
    pub fn read(
        logs: &[PathBuf],
        mut encode: impl FnMut(&Entry<'_>, &mut Vec<u8>),
    ) -> Result<Self> {
        let mut builder = TimelineBuilder::default();
        let mut record = Vec::new();
        let (mut first_ns, mut last_ns) = (u64::MAX, 0);
        let contents = input::read(logs, |entry| {
            first_ns = first_ns.min(entry.time_ns);
            last_ns = last_ns.max(entry.time_ns);
            record.clear();
            encode(entry, &mut record);
            builder.push(entry.time_ns, &record)
        })?;
        Ok(Self {
            contents,
            first_ns,
            last_ns,
            timeline: builder.finish(),
        })
    }

    /// Hands each record to `decide`, with the limiter's manual clock set to its time. Says whether
    /// the table kept every bucket: if it did not, the decisions were too lenient.
    pub fn play(&self, limiter: &Limiter, mut decide: impl FnMut(&[u8])) -> Result<bool> {
        let bar = progress::replaying(self.contents.requests);
        let mut played = 0;
        let mut now_ns = self.first_ns;
        let mut clock = Ok(());
        self.timeline.play(|time_ns, record| {
            if time_ns != now_ns && clock.is_ok() {
                now_ns = time_ns;
                clock = limiter.set_time(now_ns - self.first_ns);
            }
            decide(record);
            played += 1;
            if played % REQUESTS_PER_PROGRESS_STEP == 0 {
                bar.set_position(played);
            }
        })?;
        clock?;
        Ok(limiter.stats().evicted == 0)
    }
}

/// Repeats `attempt` with ever more capacity until it gives a result, which it does once nothing
/// was evicted. Twice the expected buckets is nearly always enough the first time.
pub fn with_enough_capacity<T>(
    buckets: u64,
    mut attempt: impl FnMut(u64) -> Result<Option<T>>,
) -> Result<T> {
    let mut capacity = (2 * buckets).clamp(MIN_CAPACITY, MAX_CAPACITY);
    loop {
        if let Some(result) = attempt(capacity)? {
            return Ok(result);
        }
        if capacity == MAX_CAPACITY {
            return Err(format!("the logs need more than {MAX_CAPACITY} buckets at once").into());
        }
        capacity = MAX_CAPACITY.min(4 * capacity);
    }
}
