//! What takes root to stage: other users, a full disk, a reboot. `make test` runs these with sudo.
//!
//! Every mount, user and clock is changed in a child with namespaces of its own.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::ptr::null;
use std::time::{Duration, Instant};

use spile::{Access, Limiter};

use crate::child::{Child, succeeded};
use crate::{Scene, remaining};

const DAY: Duration = Duration::from_secs(86_400);
const GROUP: u32 = 61_000;

fn as_user(user: u32, group: u32, work: impl FnOnce()) {
    Child::fork(|| {
        // SAFETY: the list has the one group that it says.
        succeeded(unsafe { libc::setgroups(1, &group) });
        // SAFETY: the call takes only a number.
        succeeded(unsafe { libc::setgid(user) });
        // SAFETY: as above.
        succeeded(unsafe { libc::setuid(user) });
        work();
    })
    .join();
}

/// Hides `folder` under an empty disk of a megabyte, from this process and its children alone.
fn mount_small_disk(folder: &Path) {
    // SAFETY: the call takes only a number.
    succeeded(unsafe { libc::unshare(libc::CLONE_NEWNS) });
    let private = libc::MS_REC | libc::MS_PRIVATE;
    // SAFETY: a change of propagation takes only a path.
    succeeded(unsafe { libc::mount(null(), c"/".as_ptr(), null(), private, null()) });
    let (folder, kind) = (
        CString::new(folder.as_os_str().as_bytes()).unwrap(),
        c"tmpfs".as_ptr(),
    );
    // SAFETY: every pointer is to a C string.
    succeeded(unsafe { libc::mount(kind, folder.as_ptr(), kind, 0, c"size=1m".as_ptr().cast()) });
}

/// Runs `work` where the monotonic clock is `days` ahead. With a `boot_id`, nothing shows that this
/// is a namespace, so it looks like another boot.
fn with_clock_ahead(days: u64, boot_id: Option<&str>, work: impl FnOnce()) {
    Child::fork(|| {
        // SAFETY: the call takes only a number.
        succeeded(unsafe { libc::unshare(libc::CLONE_NEWTIME) });
        let offset = format!("monotonic {} 0", days * DAY.as_secs());
        fs::write("/proc/self/timens_offsets", offset).unwrap();
        if let Some(boot_id) = boot_id {
            mount_small_disk(Path::new("/proc"));
            fs::create_dir_all("/proc/sys/kernel/random").unwrap();
            fs::write("/proc/sys/kernel/random/boot_id", boot_id).unwrap();
        }
        Child::fork(work).join();
    })
    .join();
}

/// Alice took three days' worth of tokens a little after `start`.
#[track_caller]
fn assert_alice_is_in_step(limiter: &Limiter, start: Instant, elapsed_at_least: Duration) {
    const ROUNDING: Duration = Duration::from_millis(10);
    let refilled = (3 * DAY + ROUNDING).checked_sub(limiter.peek("alice", 0).reset_after());
    // This process's own clock may be days from the one that `start` was read on.
    let at_most = Duration::from_secs(start.elapsed().as_secs() % DAY.as_secs() + 2);
    assert!(
        refilled.is_some_and(|refilled| (elapsed_at_least..at_most).contains(&refilled)),
        "{refilled:?} has refilled"
    );
}

#[test]
#[ignore = "needs root"]
fn buckets_outlive_a_reboot_and_refill_during_it() {
    const DOWNTIME: Duration = Duration::from_millis(100);
    let (scene, start) = (Scene::new(), Instant::now());
    with_clock_ahead(30, Some("first"), || {
        assert!(
            scene
                .builder()
                .capacity(10)
                .build()
                .unwrap()
                .check("alice", 3)
                .allowed()
        );
    });
    // The clock starts lower, then higher, and then lower with no new identity to go by.
    for (boots, (days, boot_id)) in (1..).zip([(0, "second"), (60, "third"), (1, "third")]) {
        std::thread::sleep(DOWNTIME);
        with_clock_ahead(days, Some(boot_id), || {
            for access in [Access::Look, Access::Create] {
                let limiter = scene.builder().access(access).build().unwrap();
                assert_alice_is_in_step(&limiter, start, boots * DOWNTIME);
            }
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_container_with_its_own_clock_or_boot_id_shares_the_table() {
    let start = Instant::now();
    let scene = Scene::with_table();
    let limiter = scene.builder().build().unwrap();
    for (days, boot_id) in [(30, None), (0, Some("a container's"))] {
        let key = format!("from {days} days ahead");
        with_clock_ahead(days, boot_id, || {
            let limiter = scene.builder().build().unwrap();
            assert_alice_is_in_step(&limiter, start, Duration::ZERO);
            assert!(limiter.check(&key, 4).allowed());
        });
        assert_eq!(remaining(&limiter, &key), 1);
        assert_alice_is_in_step(&scene.builder().build().unwrap(), start, Duration::ZERO);
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_an_error_on_opening_and_never_later() {
    let scene = Scene::new();
    Child::fork(|| {
        mount_small_disk(scene.folder.path());
        let filler = scene.folder.path().join("filler");
        let fill_the_disk = || fs::write(&filler, vec![1; 2 << 20]).unwrap_err();
        let assert_no_space = |capacity| {
            let message = scene
                .builder()
                .capacity(capacity)
                .build()
                .unwrap_err()
                .to_string();
            assert!(message.contains("No space left"), "{message}");
        };
        assert_no_space(1_000_000);
        assert_eq!(scene.file_count(), 0);
        fill_the_disk();
        assert_no_space(1);
        assert_eq!(scene.file_count(), 1);

        fs::remove_file(&filler).unwrap();
        let limiter = scene.builder().capacity(5000).build().unwrap();
        fill_the_disk();
        assert!((0..100_000_u32).all(|key| limiter.allow(key.to_le_bytes())));
        drop(limiter);

        // A copy that was made sparse has given its blocks away.
        let file = fs::OpenOptions::new()
            .write(true)
            .open(&scene.path)
            .unwrap();
        let len = file.metadata().unwrap().len();
        [4096, len]
            .iter()
            .for_each(|&len| file.set_len(len).unwrap());
        fill_the_disk();
        assert_no_space(1);
        let error = scene.builder().access(Access::Look).build().unwrap_err();
        assert!(error.to_string().contains("disk is full"), "{error}");
    })
    .join();
}

#[test]
#[ignore = "needs root"]
fn a_strangers_file_is_refused() {
    let scene = Scene::with_table();
    chown(&scene.path, Some(61_001), Some(GROUP)).unwrap();
    scene.assert_refuses(scene.builder(), "belongs to user 61001");
    scene.assert_refuses(
        scene.builder().group(GROUP.to_string()),
        "belongs to user 61001",
    );
    fs::set_permissions(&scene.path, Permissions::from_mode(0o666)).unwrap();
    scene.assert_refuses(scene.builder(), "belongs to user 61001");
    scene.assert_refuses(
        scene.builder().group(GROUP.to_string()),
        "is open to other users",
    );
}

#[test]
#[ignore = "needs root"]
fn a_group_shares_a_file_and_nobody_else_does() {
    let scene = Scene::new();
    fs::set_permissions(scene.folder.path(), Permissions::from_mode(0o1777)).unwrap();
    let open = || {
        scene
            .builder()
            .capacity(10)
            .group(GROUP.to_string())
            .build()
    };
    let assert_kept_out = |cause: &str| {
        let message = open().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    };
    as_user(61_003, GROUP + 9, || assert_kept_out("not permitted"));
    assert_eq!(scene.file_count(), 0);

    as_user(61_001, GROUP, || {
        assert!(open().unwrap().check("alice", 3).allowed())
    });
    let metadata = fs::metadata(&scene.path).unwrap();
    assert_eq!((metadata.mode() & 0o7777, metadata.gid()), (0o660, GROUP));
    as_user(61_002, GROUP, || {
        scene.assert_refuses(scene.builder(), "share it with the group option");
        assert_eq!(remaining(&open().unwrap(), "alice"), 2);
    });
    as_user(61_003, GROUP + 9, || assert_kept_out("Permission denied"));

    let by_name = scene.folder.path().join("by name");
    crate::builder(&by_name)
        .capacity(10)
        .group("root")
        .build()
        .unwrap();
    assert_eq!(fs::metadata(by_name).unwrap().mode() & 0o7777, 0o660);
}
