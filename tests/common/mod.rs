//! What several of the test programs need.

// Each program uses a part of this.
#![allow(dead_code)]

use std::process::Command;

use spile::Limit;

pub fn limit(rate: &str, burst: u32) -> Limit {
    Limit::new(rate.parse().unwrap(), burst).unwrap()
}

/// For this process and its children. The kernel could otherwise add megabytes to their resident
/// memory at any moment.
pub fn forgo_huge_pages() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64) };
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// The fenced blocks of a Markdown page that are in one language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}
