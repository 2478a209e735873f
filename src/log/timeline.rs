//! Records in time order, however they arrive, without holding them in memory.
//!
//! A window that reorders lines as they pass would be wrong for any line later than the window,
//! and for logs that overlap. So this is a merge sort: a fixed buffer is sorted and written to an
//! unnamed temporary file each time it fills, and those runs are merged as they are read back.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const RUN_BYTES: usize = 4 << 20;
const MIN_READ_BYTES: usize = 512;
const MAX_READ_BYTES: usize = 64 << 10;

/// Collects records, each a time and some bytes.
#[derive(Default)]
pub struct TimelineBuilder {
    pending: Vec<Pending>,
    payloads: Vec<u8>,
    sorted: Timeline,
}

struct Pending {
    time_ns: u64,
    payload: Range<u32>,
}

/// Records that can be played in time order any number of times.
#[derive(Default)]
pub struct Timeline {
    /// Each record is its time less the one before, its length, and its bytes.
    file: Option<File>,
    runs: Vec<Range<u64>>,
    /// Stays in memory, so that a small log needs no file.
    last_run: Vec<u8>,
}

impl TimelineBuilder {
    /// Adds a record. Those with equal times keep the order in which they were added.
    #[inline]
    pub fn push(&mut self, time_ns: u64, payload: &[u8]) -> io::Result<()> {
        if self.payloads.len() + size_of_val(self.pending.as_slice()) >= RUN_BYTES {
            self.sort_pending();
            self.sorted.spill_last_run().map_err(explain)?;
        }
        let start = self.payloads.len() as u32;
        self.payloads.extend_from_slice(payload);
        let payload = start..self.payloads.len() as u32;
        self.pending.push(Pending { time_ns, payload });
        Ok(())
    }

    /// Ends the collecting.
    pub fn finish(mut self) -> Timeline {
        self.sort_pending();
        self.sorted
    }

    fn sort_pending(&mut self) {
        self.pending.sort_by_key(|record| record.time_ns);
        let run = &mut self.sorted.last_run;
        let mut previous_ns = 0;
        for Pending { time_ns, payload } in self.pending.drain(..) {
            write_number(run, time_ns - previous_ns);
            write_number(run, payload.len() as u64);
            run.extend_from_slice(&self.payloads[payload.start as usize..payload.end as usize]);
            previous_ns = time_ns;
        }
        self.payloads.clear();
    }
}

impl Timeline {
    /// Calls `visit` with each record's time and bytes, earliest first.
    pub fn play(&self, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
        let mut runs = self.open_runs();
        let mut next = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            if run.advance()? {
                next.push(Reverse((run.time_ns, index)));
            }
        }
        while let Some(mut earliest) = next.peek_mut() {
            let Reverse((time_ns, index)) = *earliest;
            let run = &mut runs[index];
            visit(time_ns, &run.payload);
            if !run.advance()? {
                PeekMut::pop(earliest);
            } else if run.time_ns != time_ns {
                *earliest = Reverse((run.time_ns, index));
            }
        }
        Ok(())
    }

    fn open_runs(&self) -> Vec<Run<'_>> {
        let mut sources: Vec<Box<dyn Read>> = Vec::new();
        if let Some(file) = &self.file {
            for unread in self.runs.iter().cloned() {
                sources.push(Box::new(FileSlice { file, unread }));
            }
        }
        sources.push(Box::new(self.last_run.as_slice()));
        let buffer_bytes = (RUN_BYTES / sources.len()).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        let open = |source| Run {
            reader: BufReader::with_capacity(buffer_bytes, source),
            time_ns: 0,
            payload: Vec::new(),
        };
        sources.into_iter().map(open).collect()
    }

    fn spill_last_run(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.last_run)?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.last_run.len() as u64);
        self.last_run.clear();
        Ok(())
    }
}

fn explain(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::other(format!(
        "cannot write the requests to {} for sorting (TMPDIR names another folder): {error}",
        folder.display()
    ))
}

/// A sorted run, positioned on one of its records.
struct Run<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    time_ns: u64,
    payload: Vec<u8>,
}

impl Run<'_> {
    /// Moves to the next record, and says whether there was one.
    #[inline]
    fn advance(&mut self) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.time_ns += read_number(&mut self.reader)?;
        let length = read_number(&mut self.reader)?;
        self.payload.resize(length as usize, 0);
        self.reader.read_exact(&mut self.payload)?;
        Ok(true)
    }
}

struct FileSlice<'a> {
    file: &'a File,
    unread: Range<u64>,
}

impl Read for FileSlice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.unread.end - self.unread.start).min(buffer.len() as u64) as usize;
        let read = self
            .file
            .read_at(&mut buffer[..wanted], self.unread.start)?;
        self.unread.start += read as u64;
        Ok(read)
    }
}

/// Seven bits to a byte, so that a busy log takes a few bytes a line.
fn write_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
fn read_number(reader: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let mut byte = [0];
        reader.read_exact(&mut byte)?;
        number |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            break;
        }
    }
    Ok(number)
}
