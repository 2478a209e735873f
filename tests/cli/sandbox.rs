//! A folder to run the command in.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const SPILE: &str = env!("CARGO_BIN_EXE_spile");

pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn spile(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        Outcome::of(self.command(SPILE).args(arguments))
    }

    /// Runs `spile` with the words of `line`.
    pub fn run(&self, line: &str) -> Outcome {
        self.spile(line.split(' '))
    }

    pub fn run_with_input(&self, line: &str, input: &str) -> Outcome {
        let input = File::open(self.path(input)).unwrap();
        Outcome::of(self.command(SPILE).args(line.split(' ')).stdin(input))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().expect("no signal"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!((self.status, &*self.stderr), (0, ""));
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Runs of spaces count as one, so that a table's widths don't matter.
    #[track_caller]
    pub fn shows(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        let words: Vec<&str> = self
            .stdout
            .split(' ')
            .filter(|word| !word.is_empty())
            .collect();
        let shown = words.join(" ");
        for part in parts {
            assert!(shown.contains(part), "no {part:?} in:\n{}", self.stdout);
        }
    }

    #[track_caller]
    pub fn fails_naming(&self, causes: &[&str]) {
        assert_eq!((self.status, &*self.stdout), (2, ""), "{self:?}");
        for cause in causes {
            assert!(
                self.stderr.contains(cause),
                "no {cause:?} in:\n{}",
                self.stderr
            );
        }
    }
}
