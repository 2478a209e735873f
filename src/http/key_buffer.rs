//! Room for the keys of one request's buckets.

use std::ops::Deref;

use arrayvec::ArrayVec;

/// Bytes on the stack, which move to the heap only if they are unusually many. Unlike a `SmallVec`,
/// it appends a few bytes without a call.
pub(super) struct KeyBuffer {
    stack: ArrayVec<u8, 8192>,
    /// While this holds anything, `stack` is empty.
    heap: Vec<u8>,
}

impl KeyBuffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            stack: ArrayVec::new(),
            heap: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        if !self.heap.is_empty() || self.stack.try_extend_from_slice(bytes).is_err() {
            self.spill(bytes);
        }
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        self.heap.extend_from_slice(&self.stack);
        self.heap.extend_from_slice(bytes);
        self.stack.clear();
    }

    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.stack.truncate(len);
        self.heap.truncate(len);
    }
}

impl Deref for KeyBuffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        if self.heap.is_empty() {
            &self.stack
        } else {
            &self.heap
        }
    }
}
