//! Tables that processes share: in a file, or in memory that the caller provides.

mod as_root;
mod builds;
mod callers_memory;
mod child;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod format;
mod opening;
#[path = "../stress/witness.rs"]
mod witness;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use common::limit;
use spile::{Builder, Limiter};

/// Five tokens, and no more within a test.
fn builder(path: &Path) -> Builder {
    Limiter::builder(limit("1/day", 5)).store(path)
}

/// A folder with a place for a table. Only one test has one at a time, because a forked child
/// would hold the locks on another test's file.
struct Scene {
    path: PathBuf,
    folder: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Scene {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table");
        Self {
            path,
            folder,
            _turn,
        }
    }

    /// With a closed table of capacity 100, in which alice has two tokens left.
    fn with_table() -> Self {
        let scene = Self::new();
        let limiter = scene.builder().capacity(100).build().unwrap();
        assert!(limiter.check("alice", 3).allowed());
        scene
    }

    fn builder(&self) -> Builder {
        builder(&self.path)
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.path).unwrap()
    }

    fn file_count(&self) -> usize {
        self.folder.path().read_dir().unwrap().count()
    }

    /// Opening must fail with the file's name and `cause`, and leave the file as it was.
    #[track_caller]
    fn assert_refuses(&self, builder: Builder, cause: &str) {
        let before = self.bytes();
        let message = builder.build().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert!(message.contains(self.path.to_str().unwrap()), "{message}");
        assert!(self.bytes() == before, "the file has changed: {message}");
    }
}

fn remaining(limiter: &Limiter, key: &str) -> u32 {
    limiter.peek(key, 0).remaining()
}
