//! A table in memory that the caller provides, as nginx does with a zone.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use spile::{Builder, Error, Limiter, memory_size};

use crate::child::{race, shared, shared_memory};
use crate::{Scene, limit, remaining};

fn builder() -> Builder {
    Limiter::builder(limit("1/day", 5)).capacity(1000)
}

/// Runs `work` on a limiter in `memory`.
fn within<T>(memory: &mut [u8], builder: Builder, work: fn(&Limiter) -> T) -> Result<T, Error> {
    let (len, start) = (memory.len(), NonNull::from(memory).cast());
    // SAFETY: the memory is borrowed for longer than the limiter lives.
    unsafe { builder.memory(start, len) }
        .build()
        .map(|limiter| work(&limiter))
}

#[test]
fn sixteen_processes_that_race_to_format_it_share_the_burst() {
    let _scene = Scene::new();
    for _ in 0..10 {
        let len = memory_size(1000).unwrap();
        let (memory, granted) = (shared_memory(len), shared(AtomicU64::new(0)));
        race(16, || {
            // SAFETY: the memory is never unmapped, and only spile touches it.
            let limiter = unsafe { builder().memory(memory, len) }.build().unwrap();
            for key in (0..1000_u32).map(u32::to_le_bytes) {
                granted.fetch_add(limiter.allow(key).into(), Relaxed);
            }
        });
        assert_eq!(granted.load(Relaxed), 5 * 1000);
    }
}

#[test]
fn it_may_start_anywhere_and_nothing_around_it_is_touched() {
    let len = memory_size(1000).unwrap();
    for start in 1..=128 {
        let mut memory = vec![0xa5; len + 256];
        let own = &mut memory[start..start + len];
        own.fill(0);
        within(own, builder(), |limiter| {
            limiter.check("alice", 3);
            (0..5000_u32).for_each(|key| _ = limiter.allow(key.to_le_bytes()));
        })
        .unwrap();
        assert_eq!(within(own, builder(), |it| remaining(it, "alice")), Ok(2));
        let mut around = memory[..start].iter().chain(&memory[start + len..]);
        assert!(around.all(|&byte| byte == 0xa5));
    }
}

#[test]
fn memory_that_will_not_do_is_refused_and_left_alone() {
    let len = memory_size(1000).unwrap();
    let assert_refuses = |memory: &mut [u8], builder, cause: &str| {
        let before = memory.to_vec();
        let message = within(memory, builder, |_| ()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert!(memory == before, "{message}");
    };
    for too_few in [0, 1, 4096, len - 129] {
        assert_refuses(&mut vec![0; too_few], builder(), &format!("needs {len}"));
    }
    assert_refuses(&mut vec![7; len], builder(), "is not a spile table");

    let mut table = vec![0; len];
    within(&mut table, builder(), |_| ()).unwrap();
    assert_refuses(&mut table, builder().capacity(1001), "never grows");
    assert_refuses(&mut table[..len - 129], builder(), "is cut short");
    assert_refuses(&mut table, builder().store("table"), "not both");
}
