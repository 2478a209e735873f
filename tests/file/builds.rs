//! Builds with different CPU flags agree on a file.

use std::path::Path;
use std::process::Command;

use crate::common::stdout_of;
use crate::{Scene, remaining};

/// With AES, ahash is another function altogether. The other build has it if this one has not.
const HAS_AES: bool = cfg!(target_feature = "aes");

fn run(command: &mut Command) -> String {
    stdout_of(command.current_dir(env!("CARGO_MANIFEST_DIR")))
}

#[test]
fn a_build_with_other_cpu_flags_shares_the_buckets() {
    let scene = Scene::new();
    let flag = if HAS_AES {
        "-Ctarget-feature=-aes"
    } else {
        "-Ctarget-cpu=native"
    };
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cpu-flags");
    let (built, peer) = (target.join("debug"), target.join("peer"));
    run(Command::new(env!("CARGO"))
        .args([
            "build",
            "--locked",
            "--lib",
            "--no-default-features",
            "--target-dir",
        ])
        .arg(&target)
        .env("CARGO_ENCODED_RUSTFLAGS", flag));
    run(Command::new("rustc")
        .args([
            "--edition=2024",
            "-Dwarnings",
            flag,
            "tests/file/peer/main.rs",
        ])
        .arg(format!("--extern=spile={}/libspile.rlib", built.display()))
        .arg(format!("-Ldependency={}/deps", built.display()))
        .arg("-o")
        .arg(&peer));

    let limiter = scene
        .builder()
        .name("api")
        .capacity(10_000)
        .build()
        .unwrap();
    let keys = || (0..100).map(|length| "k".repeat(length));
    assert!(keys().all(|key| limiter.check(key, 2).allowed()));
    assert_eq!(
        run(Command::new(peer).arg(&scene.path)),
        (!HAS_AES).to_string()
    );
    assert!(keys().all(|key| remaining(&limiter, &key) == 2));
}
