//! Processes that race, stop and die.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use spile::{Limiter, WhenFull, remove_if_unused};

use crate::child::{Child, race, shared};
use crate::format::{claims, slot_count};
use crate::witness::{KEYS, Witness};
use crate::{Scene, limit, remaining};

#[test]
fn sixteen_processes_that_race_to_create_a_file_share_the_burst() {
    for _ in 0..10 {
        let scene = Scene::new();
        let granted = shared(AtomicU64::new(0));
        race(16, || {
            let limiter = scene.builder().capacity(1000).build().unwrap();
            for key in (0..1000_u32).map(u32::to_le_bytes) {
                granted.fetch_add(limiter.allow(key).into(), Relaxed);
            }
        });
        assert_eq!(granted.load(Relaxed), 5 * 1000);
        let stats = scene.builder().build().unwrap().stats();
        assert_eq!((stats.live, stats.limited), (1000, (16 - 5) * 1000));
        assert_eq!(scene.file_count(), 1);
    }
}

/// The deadline only turns a hang into a failure.
fn wait_for_progress(counter: &AtomicU64, steps: u64) {
    let (goal, start) = (counter.load(Relaxed) + steps, Instant::now());
    while counter.load(Relaxed) < goal {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "a process has stalled"
        );
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[test]
fn a_thousand_kills_and_stops_harm_nobody() {
    const CAPACITY: u64 = 4000;
    let scene = Scene::new();
    let builder = Limiter::builder(Witness::limit()).store(&scene.path);
    let builder = builder.capacity(CAPACITY).when_full(WhenFull::Deny);
    let limiter = builder.build().unwrap();
    let witness = shared(Witness::new());
    let progress = shared([const { AtomicU64::new(0) }; 2]);
    let start = |index: usize, seed| {
        Child::fork(|| {
            let mut rng = fastrand::Rng::with_seed(seed);
            loop {
                witness.churn(&limiter, &mut rng);
                progress[index].fetch_add(1, Relaxed);
            }
        })
    };

    let mut children = [start(0, 0), start(1, 1)];
    let (mut rng, mut claims_left) = (fastrand::Rng::with_seed(1), 0);
    for round in 2..1002 {
        let (victim, kills) = (rng.usize(..2), rng.bool());
        wait_for_progress(&progress[victim], rng.u64(1..100));
        if kills {
            children[victim].kill();
        } else {
            children[victim].stop();
        }
        // Enough to meet every slot and every watched key that the victim may have been at.
        wait_for_progress(&progress[1 - victim], 4 * KEYS as u64);
        if round % 10 == 0 {
            children[1 - victim].stop();
            claims_left += claims(&scene.bytes());
            children[1 - victim].resume();
        }
        if kills {
            children[victim] = start(victim, round);
        } else {
            children[victim].resume();
        }
    }
    drop(children);
    assert!(
        claims_left > 0,
        "no signal came in the middle of a placement"
    );
    assert!(witness.grants.load(Relaxed) > 10_000);
    assert_eq!(witness.too_soon.load(Relaxed), 0);

    while limiter.stats().live > 0 {
        std::thread::yield_now();
    }
    let slow = limit("1/day", 1);
    let granted = |keys: std::ops::Range<u64>| {
        keys.filter(|key| limiter.check_with(key.to_le_bytes(), 1, &slow).allowed())
            .count() as u64
    };
    assert_eq!((granted(0..CAPACITY), granted(0..CAPACITY)), (CAPACITY, 0));
    let beyond = granted(CAPACITY..50 * CAPACITY);
    assert_eq!(
        CAPACITY + beyond,
        slot_count(&scene.bytes()),
        "a slot has leaked"
    );
}

#[test]
fn a_process_that_is_killed_while_it_creates_the_file_leaves_no_bad_table() {
    let scene = Scene::new();
    let created = shared(AtomicU64::new(0));
    for _ in 0..50 {
        let mut child = Child::fork(|| {
            loop {
                scene.builder().capacity(100).build().unwrap();
                std::fs::remove_file(&scene.path).unwrap();
                created.fetch_add(1, Relaxed);
            }
        });
        wait_for_progress(created, 1);
        child.kill();
        assert_eq!(
            remaining(&scene.builder().capacity(100).build().unwrap(), "alice"),
            5
        );
    }
}

#[test]
fn a_file_is_never_removed_from_under_its_users() {
    let scene = Scene::new();
    let removed = shared(AtomicU64::new(0));
    let remover = Child::fork(|| {
        loop {
            let is_gone = remove_if_unused(&scene.path).is_ok_and(|is_gone| is_gone);
            removed.fetch_add(is_gone.into(), Relaxed);
        }
    });
    for _ in 0..100 {
        let open = || scene.builder().capacity(1).build().unwrap();
        let (first, second) = (open(), open());
        assert!(first.allow("alice"));
        assert_eq!(remaining(&second, "alice"), 4);
        drop((first, second));
        assert_eq!(remaining(&open(), "alice"), 4);
        let before = removed.load(Relaxed);
        open().reset("alice");
        while removed.load(Relaxed) == before {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    drop(remover);
}

/// The kernel kills the child at any system call but those that read the clock, and exit.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_check_makes_no_system_call() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

    let scene = Scene::with_table();
    let limiter = scene.builder().build().unwrap();
    let instruction = |code: u32, k, jt| libc::sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, libc::SYS_clock_gettime as u32, 2),
        instruction(BPF_JMP | BPF_JEQ, libc::SYS_exit_group as u32, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    Child::fork(|| {
        // SAFETY: the call takes only numbers.
        crate::child::succeeded(unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64)
        });
        let mode = u64::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: `program` points to as many instructions as it says.
        crate::child::succeeded(unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program)
        });
        for turn in 0..100_000_u32 {
            limiter.allow((turn / 10).to_le_bytes());
        }
    })
    .join();
    let stats = limiter.stats();
    assert!(stats.limited == 50_000 && stats.evicted > 0, "{stats:?}");
}
