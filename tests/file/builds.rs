//! Builds with different CPU flags agree on a file.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::stdout_of;
use crate::{Scene, remaining};

/// With AES, ahash is another function altogether. The other build has it if this one has not.
const HAS_AES: bool = cfg!(target_feature = "aes");

const MANIFEST: &str = concat!(
    "package = { name = 'peer', edition = '2024' }\n",
    "workspace = {}\n",
    "lints.rust.warnings = 'deny'\n",
    "bin = [{ name = 'peer', path = '",
    env!("CARGO_MANIFEST_DIR"),
    "/tests/file/peer/main.rs' }]\n",
    "dependencies.spile = { default-features = false, path = '",
    env!("CARGO_MANIFEST_DIR"),
    "' }\n",
);

#[test]
fn a_build_with_other_cpu_flags_shares_the_buckets() {
    let scene = Scene::new();
    let flag = if HAS_AES {
        "-Ctarget-feature=-aes"
    } else {
        "-Ctarget-cpu=native"
    };
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cpu-flags");
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), MANIFEST).unwrap();
    let lock = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock");
    fs::copy(lock, project.join("Cargo.lock")).unwrap();

    let limiter = scene
        .builder()
        .name("api")
        .capacity(10_000)
        .build()
        .unwrap();
    let keys = || (0..100).map(|length| "k".repeat(length));
    assert!(keys().all(|key| limiter.check(key, 2).allowed()));
    assert_eq!(
        stdout_of(
            Command::new(env!("CARGO"))
                .args(["run", "--quiet", "--offline", "--"])
                .arg(&scene.path)
                .current_dir(project)
                .env("CARGO_ENCODED_RUSTFLAGS", flag)
        ),
        (!HAS_AES).to_string()
    );
    assert!(keys().all(|key| remaining(&limiter, &key) == 2));
}
