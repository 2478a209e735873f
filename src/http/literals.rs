//! The literal edges of a router's tree: from a node and a path segment to the node below.
//!
//! Each lookup waits for the one before it, so latency is what counts. Here that is one multiply
//! and one cache line, where a general hash map takes two of each. Only a policy adds keys, so a
//! request cannot crowd the table.

use std::num::NonZeroU32;

use ahash::AHashMap;

use super::words::{WINDOW, window};

/// The table has at least this many slots for each edge, so that most are in their first.
const SPARSENESS: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Literals {
    /// A power of two of them, probed in order.
    slots: Vec<Slot>,
    count: usize,
    /// Numbers the segments that do not fit in a window.
    long: AHashMap<Box<[u8]>, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
struct Slot {
    edge: Edge,
    child: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Edge {
    /// The segment's bytes, or its number in `long`.
    text: [u64; 2],
    len: u32,
    parent: u32,
}

/// The first `len` bytes of a window, for each `len`.
static MASKS: [[u64; 2]; WINDOW] = {
    let mut masks = [[0; 2]; WINDOW];
    let mut len = 0;
    while len < WINDOW {
        let mask = (1_u128 << (8 * len)) - 1;
        masks[len] = [mask as u64, (mask >> 64) as u64];
        len += 1;
    }
    masks
};

impl Default for Literals {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); SPARSENESS],
            count: 0,
            long: AHashMap::new(),
        }
    }
}

impl Literals {
    /// The node that `segment` leads to from `parent`, which is `unused` if there was none.
    pub fn get_or_insert(&mut self, parent: u32, segment: &[u8], unused: NonZeroU32) -> NonZeroU32 {
        let text = if segment.len() < WINDOW {
            window(segment, 0)
        } else {
            let number = self.long.len() as u64;
            [*self.long.entry(segment.into()).or_insert(number), 0]
        };
        let edge = Edge {
            text,
            len: segment.len() as u32,
            parent,
        };
        if let (_, Some(child)) = self.probe(edge) {
            return child;
        }
        self.count += 1;
        let mut homeless = vec![Slot {
            edge,
            child: Some(unused),
        }];
        if self.count * SPARSENESS > self.slots.len() {
            homeless.extend(self.slots.iter().filter(|slot| slot.child.is_some()));
            self.slots = vec![Slot::default(); 2 * self.slots.len()];
        }
        for slot in homeless {
            let (place, _) = self.probe(slot.edge);
            self.slots[place] = slot;
        }
        unused
    }

    /// The node that the segment of `len` bytes at `start` in `path` leads to from `parent`.
    #[inline(always)]
    pub fn get(&self, parent: u32, path: &[u8], start: usize, len: usize) -> Option<NonZeroU32> {
        let text = match MASKS.get(len) {
            Some(mask) => {
                let bytes = window(path, start);
                [bytes[0] & mask[0], bytes[1] & mask[1]]
            }
            None => [self.number_of(&path[start..][..len])?, 0],
        };
        self.probe(Edge {
            text,
            len: len as u32,
            parent,
        })
        .1
    }

    #[inline(never)]
    fn number_of(&self, segment: &[u8]) -> Option<u64> {
        self.long.get(segment).copied()
    }

    /// The edge's place and its child, or else the empty place where it would go.
    #[inline(always)]
    fn probe(&self, edge: Edge) -> (usize, Option<NonZeroU32>) {
        let first = edge.text[0] ^ 0x9e37_79b9_7f4a_7c15;
        let second = edge.text[1] ^ u64::from(edge.parent) << 20 ^ 0xbf58_476d_1ce4_e5b9;
        let product = u128::from(first) * u128::from(second);
        // The middle bits of a product are the ones that every bit of its factors reaches.
        let mut place = (product as u64 >> 48 ^ (product >> 64) as u64) as usize;
        loop {
            place &= self.slots.len() - 1;
            let slot = &self.slots[place];
            if slot.edge == edge || slot.child.is_none() {
                return (place, slot.child);
            }
            place += 1;
        }
    }
}
