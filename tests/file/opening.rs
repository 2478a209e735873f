//! What opening a file does and refuses to do.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use spile::{Access, Clock, remove_if_unused};

use crate::child::Child;
use crate::{Scene, builder, remaining};

#[test]
fn buckets_outlive_every_process() {
    let scene = Scene::new();
    for left in (0..5).rev() {
        Child::fork(|| {
            let limiter = scene.builder().capacity(10).build().unwrap();
            let decision = limiter.check("alice", 1);
            assert_eq!((decision.allowed(), decision.remaining()), (true, left));
        })
        .join();
    }
    assert!(!scene.builder().build().unwrap().allow("alice"));
}

#[test]
fn a_new_file_is_private_and_has_all_its_blocks() {
    let scene = Scene::with_table();
    let metadata = fs::metadata(&scene.path).unwrap();
    assert_eq!(metadata.mode() & 0o7777, 0o600);
    assert!(metadata.blocks() * 512 >= metadata.len());
}

#[test]
fn a_file_keeps_its_capacity() {
    let scene = Scene::with_table();
    let cause = "has a capacity of 100, not 101, and never grows: name a new file";
    scene.assert_refuses(scene.builder().capacity(101), cause);
    for builder in [scene.builder(), scene.builder().capacity(1)] {
        let limiter = builder.build().unwrap();
        assert_eq!(
            (limiter.stats().capacity, remaining(&limiter, "alice")),
            (100, 2)
        );
    }
}

#[test]
fn a_capacity_out_of_range_creates_nothing() {
    let scene = Scene::new();
    for capacity in [0, spile::MAX_CAPACITY + 1, u64::MAX] {
        let message = scene
            .builder()
            .capacity(capacity)
            .build()
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(&format!("capacity {capacity} is outside")),
            "{message}"
        );
    }
    assert_eq!(scene.file_count(), 0);
}

#[test]
fn a_file_keeps_its_kind_of_clock() {
    let scene = Scene::with_table();
    scene.assert_refuses(
        scene.builder().clock(Clock::Manual),
        "is on the kernel's clock",
    );
    let coarse = scene.builder().clock(Clock::Coarse).build().unwrap();
    assert!(coarse.allow("alice") && !coarse.check("alice", 2).allowed());
}

#[test]
fn a_file_that_others_can_open_is_refused() {
    let scene = Scene::with_table();
    for mode in [0o666, 0o604, 0o660, 0o640] {
        fs::set_permissions(&scene.path, Permissions::from_mode(mode)).unwrap();
        scene.assert_refuses(scene.builder(), "is open to other users");
    }
}

#[test]
fn an_unknown_group_is_named() {
    let scene = Scene::new();
    let error = scene.builder().group("no such group").build().unwrap_err();
    assert!(
        error.to_string().contains("no group \"no such group\""),
        "{error}"
    );
    assert_eq!(scene.file_count(), 0);
}

#[test]
fn only_a_regular_file_is_opened() {
    let scene = Scene::with_table();
    let place = |name| scene.folder.path().join(name);
    symlink(&scene.path, place("link")).unwrap();
    symlink(place("missing"), place("dangling")).unwrap();
    fs::create_dir(place("folder")).unwrap();
    assert!(
        Command::new("mkfifo")
            .arg(place("fifo"))
            .status()
            .unwrap()
            .success()
    );
    for (name, cause) in [
        ("link", "is a symbolic link"),
        ("dangling", "is a symbolic link"),
        ("folder", "Is a directory"),
        ("fifo", "is not a regular file"),
        ("missing/table", "cannot be created: No such file"),
    ] {
        let message = builder(&place(name)).build().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(scene.file_count(), 5);
}

#[test]
fn looking_creates_and_changes_nothing() {
    let scene = Scene::with_table();
    let before = scene.bytes();
    let looker = scene.builder().access(Access::Look).build().unwrap();
    assert_eq!((remaining(&looker, "alice"), looker.stats().live), (2, 1));
    assert!(scene.bytes() == before);
    assert!(scene.builder().build().unwrap().allow("alice"));
    assert_eq!(remaining(&looker, "alice"), 1);

    let missing = scene.folder.path().join("missing");
    for access in [Access::Look, Access::Existing] {
        assert!(builder(&missing).access(access).build().is_err());
    }
    assert_eq!(scene.file_count(), 1);
}

#[test]
fn a_file_is_removed_only_when_closed_and_idle() {
    let scene = Scene::with_table();
    assert_eq!(remove_if_unused(&scene.path), Ok(false));
    let limiter = scene.builder().build().unwrap();
    limiter.reset("alice");
    while limiter.stats().live > 0 {
        std::thread::yield_now();
    }
    assert_eq!(remove_if_unused(&scene.path), Ok(false));
    drop(limiter);
    assert_eq!(remove_if_unused(&scene.path), Ok(true));
    assert_eq!(scene.file_count(), 0);
}

#[test]
fn a_file_is_removed_whatever_its_clock_or_group() {
    let scene = Scene::new();
    let own_group = fs::metadata(scene.folder.path()).unwrap().gid();
    let manual = || scene.builder().clock(Clock::Manual);
    for builder in [manual(), scene.builder().group(own_group.to_string())] {
        drop(builder.capacity(10).build().unwrap());
        assert_eq!(remove_if_unused(&scene.path), Ok(true));
    }
    assert!(manual().capacity(10).build().unwrap().allow("alice"));
    assert_eq!(remove_if_unused(&scene.path), Ok(false));
}

#[test]
fn tables_that_forked_workers_make_are_not_taken_for_one() {
    let scene = Scene::with_table();
    let paths = ["a", "b"].map(|name| scene.folder.path().join(name));
    let open = |path| builder(path).capacity(10).build().unwrap();
    for path in &paths {
        Child::fork(|| assert!(!open(path).check("alice", 6).allowed())).join();
    }
    let [a, b] = paths.each_ref().map(|path| open(path));
    assert_eq!(spile::metrics::Metrics::of(&[&a, &b]).limited, 2);
}
