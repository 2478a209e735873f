//! Which store a policy gets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use spile::http::{Options, Policy, Restriction};
use spile::{Access, Clock};

use crate::support::{PolicyFile, admitted, get};

const THREE: &str = "capacity = 1000\n[default]\nrate = '3/day'";

#[test]
fn a_file_with_no_store_has_one_private_table_however_it_is_reached() {
    let (file, other) = (PolicyFile::new(THREE), PolicyFile::new(THREE));
    let first = Policy::load(&file.path).unwrap();
    let table = PathBuf::from(first.store());
    assert!(first.decide(&get("/")).allowed());
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    assert_eq!(
        (mode(&table), mode(table.parent().unwrap())),
        (0o600, 0o700)
    );

    let link = other.path.with_file_name("link");
    std::os::unix::fs::symlink(file.path.parent().unwrap(), &link).unwrap();
    assert_eq!(
        admitted(&Policy::load(link.join("./spile.toml")).unwrap(), &get("/")),
        2
    );
    assert_eq!(admitted(&Policy::load(&other.path).unwrap(), &get("/")), 3);
    drop(first);
    assert_eq!(
        admitted(&Policy::load(&file.path).unwrap(), &get("/")),
        0,
        "a restart forgives nothing"
    );

    file.write(&THREE.replace("1000", "2000"));
    assert_eq!(
        Policy::load(&file.path).unwrap().limiter().stats().capacity,
        2000
    );
}

#[test]
fn a_new_table_clears_out_only_those_that_nobody_needs() {
    let open = |spend: bool| {
        let file = PolicyFile::new(THREE);
        let policy = Policy::load(&file.path).unwrap();
        assert!(!spend || policy.decide(&get("/")).allowed());
        (PathBuf::from(policy.store()), file, policy)
    };
    let (in_use, idle, spent, orphaned, orphaned_in_use) =
        (open(false), open(false), open(true), open(true), open(true));
    drop((idle.2, spent.2, orphaned.1, orphaned.2, orphaned_in_use.1));
    // A child that another test has forked holds every file open for a while.
    for _ in 0..300 {
        open(false);
        if !idle.0.exists() && !orphaned.0.exists() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert_eq!(
        [
            &in_use.0,
            &spent.0,
            &orphaned_in_use.0,
            &idle.0,
            &orphaned.0
        ]
        .map(|table| table.exists()),
        [true, true, true, false, false]
    );
}

#[test]
fn a_relative_store_is_beside_the_policy() {
    let file = PolicyFile::new(&format!("store = 'limits.table'\n{THREE}"));
    let _policy = Policy::load(&file.path).unwrap();
    assert!(file.path.with_file_name("limits.table").exists());
}

#[test]
fn tests_and_onlookers_leave_the_live_store_alone() {
    let file = PolicyFile::new(&format!("store = 'limits.table'\n{THREE}"));
    for options in [
        Options {
            clock: Some(Clock::Manual),
            ..Options::default()
        },
        Options {
            enabled: Some(false),
            ..Options::default()
        },
        Options {
            store: Some("memory".into()),
            ..Options::default()
        },
    ] {
        assert_eq!(options.load(&file.path).unwrap().store(), "memory");
    }
    assert!(
        Options {
            access: Access::Look,
            ..Options::default()
        }
        .load(&file.path)
        .is_err()
    );
    assert_eq!(
        fs::read_dir(file.path.parent().unwrap()).unwrap().count(),
        1
    );
}

#[test]
fn a_successor_with_other_settings_still_inherits_spent_tokens() {
    let file = PolicyFile::new(&format!("store = 'limits.table'\n{THREE}"));
    let old = Policy::load(&file.path).unwrap();
    assert_eq!(admitted(&old, &get("/")), 3);
    file.write("store = 'limits.table'\nwhen_full = 'deny'\n[default]\nrate = '5/day'");
    assert_eq!(
        admitted(
            &Options::default()
                .load_after(&file.path, Some(&old))
                .unwrap(),
            &get("/")
        ),
        2
    );
}

#[test]
fn a_host_with_workers_refuses_a_private_store() {
    for (top, fits) in [
        ("", true),
        ("store = 'Memory'", false),
        ("clock = 'manual'", false),
        ("store = 'memory'\nenabled = false", true),
    ] {
        let file = PolicyFile::new(&format!("{top}\n{THREE}"));
        assert_eq!(
            Policy::load(&file.path)
                .unwrap()
                .restrict(Restriction::SharedStore)
                .is_ok(),
            fits,
            "{top}"
        );
    }
}
