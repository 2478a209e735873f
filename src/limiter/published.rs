//! The limiter's own limit, which can change while checks read it.
//!
//! There are two copies. A writer fills the one that is not in use and then bumps the version,
//! whose lowest bit says which is. A reader copies words out and starts again if the version has
//! moved. So a reader writes nothing, and a writer that stops halfway holds no reader up.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use crate::lineage::{Era, Lineage, MAX_ERAS};
use crate::sync::{AtomicU64, fence};

type StoredEra = [AtomicU64; Era::WORDS];

pub(crate) struct Published {
    /// What is in force until the version leaves zero. Checks read it in place.
    first: Era,
    version: AtomicU64,
    /// Eras that do not exist are all zeros.
    copies: [[StoredEra; MAX_ERAS]; 2],
    writer: Mutex<()>,
}

impl Published {
    pub(crate) fn new(lineage: &Lineage) -> Self {
        let copy = || from_fn(|index| words_of(lineage, index).map(AtomicU64::new));
        Self {
            first: *lineage.current(),
            version: AtomicU64::new(0),
            copies: [copy(), copy()],
            writer: Mutex::new(()),
        }
    }

    /// The era in force, which is put in `room` if it has to be copied out.
    #[inline(always)]
    pub(crate) fn current_in<'a>(&'a self, room: &'a mut MaybeUninit<Era>) -> &'a Era {
        if self.version.load(Relaxed) == 0 {
            &self.first
        } else {
            room.write(self.current())
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn current(&self) -> Era {
        self.read(|copy| load(&copy[0]))
    }

    pub(crate) fn lineage(&self) -> Lineage {
        let exists = |era: &Era| era.limit.ticks_per_token != 0;
        self.read(|copy| Lineage {
            eras: copy.iter().map(load).take_while(exists).collect(),
        })
    }

    pub(crate) fn update(&self, change: impl FnOnce(&Lineage) -> Lineage) {
        let _writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.lineage();
        let lineage = change(&before);
        if lineage == before {
            return;
        }
        let next = self.version.load(Relaxed) + 1;
        // Pairs with the fence in `read`: whoever sees a word stored below also sees that the
        // version has left this copy.
        fence(Release);
        for (index, stored) in self.copies[next as usize % 2].iter().enumerate() {
            for (word, value) in stored.iter().zip(words_of(&lineage, index)) {
                word.store(value, Relaxed);
            }
        }
        // Pairs with the first load in `read`.
        self.version.store(next, Release);
    }

    #[inline(always)]
    fn read<T>(&self, copy_out: impl Fn(&[StoredEra; MAX_ERAS]) -> T) -> T {
        loop {
            let version = self.version.load(Acquire);
            let value = copy_out(&self.copies[version as usize % 2]);
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                return value;
            }
        }
    }
}

#[inline(always)]
fn load(stored: &StoredEra) -> Era {
    Era::from_words(from_fn(|index| stored[index].load(Relaxed)))
}

fn words_of(lineage: &Lineage, index: usize) -> [u64; Era::WORDS] {
    lineage
        .eras
        .get(index)
        .map_or([0; Era::WORDS], |era| era.to_words())
}
