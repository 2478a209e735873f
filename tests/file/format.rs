//! The bytes of a table file: those of format version 1, and damaged ones.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use spile::{Access, Clock, Limiter, WhenFull};

use crate::{Scene, limit, remaining};

const FIXED_BYTES: usize = 64;
const HEADER_BYTES: usize = 96;
const BOARD_AT: usize = 4096;
const LINES_AT: usize = 757_760;
const CLAIMED: u64 = 1 << 21;

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

pub fn slot_count(file: &[u8]) -> u64 {
    8 * word(file, 3)
}

/// How many slots are between one key and the next.
pub fn claims(file: &[u8]) -> usize {
    let buckets = file[LINES_AT..]
        .chunks(64)
        .flat_map(|line| (4..8).map(|index| word(line, index)));
    buckets
        .filter(|bucket| bucket & CLAIMED != 0 && bucket >> 22 != 0)
        .count()
}

fn write_at(scene: &Scene, offset: usize, bytes: &[u8]) {
    let mut options = OpenOptions::new();
    let file = options
        .write(true)
        .create(true)
        .mode(0o600)
        .open(&scene.path);
    file.unwrap().write_all_at(bytes, offset as u64).unwrap();
}

/// `tests/fixtures/README.md` says what is in it.
#[test]
fn a_file_of_version_one_is_still_read() {
    let scene = Scene::new();
    let (packed, mut bytes) = (include_bytes!("../fixtures/table-v1.gz"), Vec::new());
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut bytes)
        .unwrap();
    write_at(&scene, 0, &bytes);

    let limits = [limit("7/min", 100), limit("3000001/s", 4_000_000_000)];
    for (name, limit) in [("", limits[0]), ("api", limits[1])] {
        let builder = Limiter::builder(limit).store(&scene.path).name(name);
        let limiter = builder.clock(Clock::Manual).build().unwrap();
        limiter.set_time(1_234_567_891).unwrap();
        for length in 0..50 {
            let spent = limit.burst() - remaining(&limiter, &"k".repeat(length as usize));
            assert_eq!(
                spent,
                limit.burst() / 100 * (length + 1),
                "{name:?}, {length}"
            );
        }
        let stats = limiter.stats();
        assert_eq!((stats.capacity, stats.live, stats.limited), (1100, 100, 3));
    }
}

#[test]
fn a_foreign_file_is_refused() {
    for content in [
        &b""[..],
        b"spile",
        b"root:x:0:0\n",
        &[0; 1 << 20],
        &[0xff; 1 << 20],
    ] {
        let scene = Scene::new();
        write_at(&scene, 0, content);
        scene.assert_refuses(scene.builder(), "is not a spile table");
    }
}

#[test]
fn a_file_of_the_wrong_length_is_refused() {
    let scene = Scene::with_table();
    let len = scene.bytes().len();
    let cuts = [len - 1, LINES_AT, BOARD_AT, FIXED_BYTES].map(|len| (len, "is cut short"));
    for (len, cause) in [(len + 1, "damaged")]
        .into_iter()
        .chain(cuts)
        .chain([(20, "damaged")])
    {
        let file = OpenOptions::new().write(true).open(&scene.path).unwrap();
        file.set_len(len as u64).unwrap();
        scene.assert_refuses(scene.builder(), cause);
        scene.assert_refuses(scene.builder().access(Access::Look), cause);
    }
}

#[test]
fn a_file_of_a_later_version_is_refused() {
    let scene = Scene::with_table();
    write_at(&scene, 8, &2_u64.to_le_bytes());
    scene.assert_refuses(scene.builder(), "format version 2");
}

#[test]
fn every_flipped_bit_of_the_header_is_noticed() {
    let scene = Scene::with_table();
    let header = scene.bytes();
    for (offset, bit) in (0..HEADER_BYTES).flat_map(|offset| (0..8).map(move |bit| (offset, bit))) {
        write_at(&scene, offset, &[header[offset] ^ 1 << bit]);
        let cause = match offset {
            0..8 => "is not a spile table",
            8..16 if (offset, bit) != (8, 0) => "format version",
            _ => "damaged header",
        };
        scene.assert_refuses(scene.builder(), cause);
        write_at(&scene, offset, &[header[offset]]);
    }
    assert_eq!(remaining(&scene.builder().build().unwrap(), "alice"), 2);
}

/// Wholly random words never match a key, so most are made from the table's own.
fn damage(bytes: &mut [u8], rng: &mut fastrand::Rng) {
    let words = bytes.len() / 8;
    for _ in 0..words / 4 {
        let index = rng.usize(..words);
        let (own, neighbour) = (word(bytes, index), word(bytes, index ^ rng.usize(..8)));
        let damaged = match rng.u8(..7) {
            0 => rng.u64(..),
            1 => own ^ 1 << rng.u32(..64),
            2 => own ^ CLAIMED,
            3 => neighbour,
            4 => neighbour | CLAIMED,
            5 => word(bytes, index ^ (8 * rng.usize(..words / 8))),
            _ => rng.choice([0, u64::MAX, !CLAIMED]).unwrap(),
        };
        bytes.as_chunks_mut().0[index] = damaged.to_le_bytes();
    }
}

/// The tests' profile checks every index and every sum, so a slip would panic.
#[test]
fn random_bytes_in_the_slots_cause_no_crash_or_hang() {
    let limits = [
        limit("1/day", 5),
        limit("2000000000/s", u32::MAX),
        limit("1/365days", 10),
    ];
    for seed in 0..60 {
        let (scene, mut rng) = (Scene::new(), fastrand::Rng::with_seed(seed));
        let when_full = [WhenFull::Evict, WhenFull::Deny][seed as usize % 2];
        let limiter = scene
            .builder()
            .capacity(1)
            .when_full(when_full)
            .build()
            .unwrap();
        for round in 0..6 {
            limiter.set_limit(limits[round / 2]);
            for _ in 0..1000 {
                let key = [rng.u8(..100)];
                let tokens = rng.choice([0, 1, 5, u64::MAX]).unwrap();
                let decision = match rng.u8(..8) {
                    0 => limiter.peek(key, tokens),
                    1 => limiter.reserve(key, tokens, Duration::MAX),
                    2 => limiter.charge(key, tokens),
                    3 => limiter.refund(key, tokens),
                    4 => limiter.reset(key),
                    5 => limiter.check_many(&[key, key])[1],
                    6 => limiter.check_all(&[(key, limiter.limit(), 1); 2]).decision,
                    _ => limiter.check(key, tokens),
                };
                assert!(decision.remaining() <= limiter.limit().burst());
            }
            let mut bytes = scene.bytes();
            match (seed % 3, round) {
                (0, 3) => rng.fill(&mut bytes[BOARD_AT..]),
                _ => damage(&mut bytes[LINES_AT..], &mut rng),
            }
            write_at(&scene, BOARD_AT, &bytes[BOARD_AT..]);
            assert!(limiter.stats().live <= slot_count(&bytes));
        }
    }
}
