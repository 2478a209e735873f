//! A remote store gives the table's answers.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fastrand::Rng;
use spile::{
    Action, Builder, Clock, Decision, Limit, Limiter, MAX_KEY_LEN, MAX_TIME_NS, Operation,
};

use crate::cases::run_bucket_cases;
use crate::servers::{Cluster, PATIENCE, Program, SentinelSet, Server, wait_until};
use crate::{builder, open, slow};

fn gives_the_tables_answers_at(url: &str, seeds: u64) {
    gives_the_tables_answers(|builder| builder.store(url), seeds);
}

pub fn gives_the_tables_answers(choose_store: impl Fn(Builder) -> Builder, seeds: u64) {
    let choose_store = |builder: Builder| choose_store(builder.timeout(PATIENCE));
    run_bucket_cases(choose_store);
    (0..seeds).for_each(|seed| compare_on_random_traffic(choose_store, seed));
}

/// Spread evenly over the orders of magnitude up to `most`.
fn any_size(rng: &mut Rng, most: u64) -> u64 {
    rng.u64(..=most) >> rng.u32(..=most.max(1).ilog2())
}

fn any_limit(rng: &mut Rng) -> Limit {
    loop {
        let period = rng.choice(["s", "7s", "min", "h", "365day"]).unwrap();
        let rate = format!("{}/{period}", any_size(rng, 2_000_000_000)).parse();
        let burst = if rng.bool() {
            rng.u32(..8)
        } else {
            any_size(rng, u32::MAX.into()) as u32
        };
        if let Ok(limit) = rate.and_then(|rate| Limit::new(rate, burst)) {
            return limit;
        }
    }
}

fn any_action(rng: &mut Rng, limit: &Limit, now_ns: u64, is_joint: bool) -> Action {
    let burst = u64::from(limit.burst());
    let amount = match rng.u8(..40) {
        0 => any_size(rng, u64::MAX),
        1..10 => rng.u64(..3),
        _ => rng.u64(..=burst + 1),
    };
    let max_wait_ns = match rng.u8(..8) {
        0 if !is_joint => u64::MAX,
        _ => rng.u64(..=limit.refill_time().as_nanos() as u64),
    };
    match rng.u8(..if is_joint { 7 } else { 16 }) {
        0..5 => Action::Check { cost: amount },
        5..7 => Action::Reserve {
            cost: amount,
            max_wait_ns,
        },
        7 => Action::Peek { cost: amount },
        8..10 => Action::TakeUpTo { tokens: amount },
        10 => Action::Charge { tokens: amount },
        11..13 => Action::Refund { tokens: amount },
        13..15 => Action::Undo {
            tokens: amount,
            since_ns: match max_wait_ns {
                u64::MAX => rng.u64(..),
                ago_ns => now_ns.saturating_sub(any_size(rng, ago_ns)),
            },
        },
        _ => Action::Reset,
    }
}

fn compare_on_random_traffic(choose_store: impl Fn(Builder) -> Builder, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let own_limits = [(); 3].map(|()| any_limit(rng));
    let per_call = any_limit(rng);
    let common = Limiter::builder(own_limits[0])
        .clock(Clock::Manual)
        .capacity(1000)
        .name(seed.to_string());
    // A file, since only a table that is shared treats a limit that comes back as Redis does.
    let folder = tempfile::tempdir().unwrap();
    let table = common
        .clone()
        .store(folder.path().join("table"))
        .build()
        .unwrap();
    let remote = choose_store(common).build().unwrap();

    let mut now_ns = any_size(rng, MAX_TIME_NS / 2);
    for step in 0..150 {
        let pace_ns = table.limit().refill_time().as_nanos() as u64 / 4;
        now_ns = MAX_TIME_NS.min(now_ns + any_size(rng, pace_ns));
        let change = (seed % 2 == 1 && rng.u8(..15) == 0).then(|| own_limits[rng.usize(..3)]);
        for limiter in [&table, &remote] {
            limiter.set_time(now_ns).unwrap();
            change.inspect(|&limit| limiter.set_limit(limit));
        }

        let is_joint = rng.u8(..3) == 0;
        let operations: Vec<_> = (0..rng.usize(1..5))
            .map(|_| {
                let key = rng.choice(["", "a", "{b}"]).unwrap();
                match rng.u8(..4) {
                    0 => Operation::new(key, any_action(rng, &per_call, table.now_ns(), is_joint))
                        .with_limit(&per_call),
                    _ => Operation::new(
                        key,
                        any_action(rng, &table.limit(), table.now_ns(), is_joint),
                    ),
                }
            })
            .collect();
        let [expected, actual] = [&table, &remote].map(|limiter| {
            let mut decisions = vec![Decision::default(); operations.len()];
            if is_joint {
                (limiter.apply_all(&operations, &mut decisions), decisions)
            } else {
                limiter.apply_each(&operations, &mut decisions);
                (None, decisions)
            }
        });
        let asked: Vec<_> = operations
            .iter()
            .map(|each| (each.key, each.action, each.terms))
            .collect();
        assert_eq!(
            actual, expected,
            "seed {seed}, step {step}, joint {is_joint}, {remote:?}: {asked:?}"
        );
    }
    assert_eq!(remote.stats().limited, table.stats().limited);
}

#[test]
fn on_each_server_program() {
    for program in Program::ALL {
        gives_the_tables_answers_at(&Server::start_with(program, "").url(), 100);
    }
}

#[test]
fn on_a_cluster_of_each() {
    for program in Program::ALL {
        let cluster = Cluster::start(program);
        gives_the_tables_answers_at(&cluster.url(), 10);
        assert!(
            cluster
                .nodes
                .iter()
                .all(|node| node.query::<u64>("DBSIZE") > 0)
        );
    }
}

#[test]
fn through_sentinels() {
    gives_the_tables_answers_at(&SentinelSet::start(Program::Valkey).url(), 2);
}

#[test]
fn a_retry_after_exactly_the_stated_time_passes() {
    let server = Server::start();
    let limiter = builder(
        &server.url(),
        Limit::new("20/s".parse().unwrap(), 1).unwrap(),
    )
    .build()
    .unwrap();
    for _ in 0..10 {
        let denial = std::iter::repeat_with(|| limiter.check("key", 1))
            .find(|each| !each.allowed())
            .unwrap();
        let remembered = limiter.check("key", 1);
        assert!(denial.retry_after().unwrap() <= Duration::from_millis(50));
        if !remembered.allowed() {
            thread::sleep(remembered.retry_after().unwrap());
            assert!(limiter.allow("key"));
        }
    }
}

#[test]
fn an_undo_counts_the_refill_on_the_servers_clock() {
    let (server, hour) = (Server::start(), Duration::from_secs(3600));
    let (limiter, began) = (open(&server.url(), 5), Instant::now());
    let since_ns = limiter.now_ns();
    assert!(limiter.allow("key"));
    thread::sleep(Duration::from_millis(100));
    let others_began = Instant::now();
    assert!(limiter.allow("key"));
    let undo = Action::Undo {
        tokens: 1,
        since_ns,
    };
    limiter.apply(Operation::new("key", undo));
    // The second token alone would leave it this short. Each round trip can add to that.
    let short = limiter.peek("key", 0).reset_after();
    let expected = hour - others_began.elapsed()..hour + began.elapsed();
    assert!(expected.contains(&short), "{short:?}");
}

#[test]
fn a_change_of_limit_carries_what_other_hosts_spent() {
    let (server, cluster) = (Server::start(), Cluster::start(Program::Redis));
    for url in [server.url(), cluster.url()] {
        let (limiter, other_host) = (open(&url, 10), open(&url, 10));
        for key in ["refunded", "reset", "kept"] {
            assert!(other_host.check(key, 8).allowed());
        }
        limiter.set_limit(slow(20));
        limiter.refund("refunded", 100);
        limiter.reset("reset");
        // Long enough for a key to expire that was kept only until its bucket was full.
        thread::sleep(Duration::from_millis(20));
        let remaining =
            ["refunded", "reset", "kept", "new"].map(|key| limiter.check(key, 1).remaining());
        assert_eq!(remaining, [19, 19, 11, 19]);
    }
}

#[test]
fn a_reset_by_a_host_that_never_had_the_old_limit_holds() {
    let (server, cluster) = (Server::start(), Cluster::start(Program::Redis));
    for url in [server.url(), cluster.url()] {
        let (limiter, operator) = (open(&url, 3), open(&url, 4));
        assert!(limiter.check("reset", 3).allowed() && limiter.check("kept", 3).allowed());
        limiter.set_limit(slow(4));
        operator.reset("reset");
        // Long enough for a key to expire that was kept only until its bucket was full.
        thread::sleep(Duration::from_millis(20));
        let remaining = ["reset", "kept"].map(|key| limiter.check(key, 1).remaining());
        assert_eq!(remaining, [3, 0]);
    }
}

#[test]
fn a_key_that_is_too_long_is_refused_alone() {
    let server = Server::start();
    let limiter = open(&server.url(), 5);
    let (longest, too_long) = (vec![0; MAX_KEY_LEN], vec![0; MAX_KEY_LEN + 1]);
    let decisions = limiter.check_many(&[&longest, &too_long, &longest]);
    assert_eq!(
        decisions
            .iter()
            .map(Decision::remaining)
            .collect::<Vec<_>>(),
        [4, 0, 3]
    );
    assert_eq!(limiter.check(&too_long, 1), Decision::default());
    assert_eq!(limiter.check_many::<&str>(&[]), []);
    assert!(limiter.check_all::<&str>(&[]).allowed());
}

#[test]
fn a_batch_of_many_round_trips_is_answered_in_order() {
    let server = Server::start();
    let decisions = open(&server.url(), 2000).check_many(&["key"; 3000]);
    let expected = (0..2000)
        .rev()
        .map(|left| (true, left))
        .chain([(false, 0); 1000]);
    assert!(
        decisions
            .iter()
            .map(|each| (each.allowed(), each.remaining()))
            .eq(expected)
    );
}

/// Runs `race` on four threads in each of three hosts, and adds up what it returns.
fn race_hosts(url: &str, burst: u32, race: impl Fn(&Limiter, usize) -> usize + Sync) -> usize {
    let hosts = [(); 3].map(|()| open(url, burst));
    let start = Barrier::new(12);
    thread::scope(|scope| {
        let run = |index| {
            let (host, start, race) = (&hosts[index % 3], &start, &race);
            scope.spawn(move || {
                start.wait();
                race(host, index)
            })
        };
        (0..12)
            .map(run)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    })
}

#[test]
fn racing_hosts_admit_exactly_the_burst() {
    let (server, cluster) = (Server::start(), Cluster::start(Program::Redis));
    for url in [server.url(), cluster.url()] {
        assert_eq!(
            race_hosts(&url, 500, |host, _| (0..100)
                .filter(|_| host.allow("key"))
                .count()),
            500
        );

        // Each round's shared bucket admits one of the racers, and the losers get their own token back.
        let granted = race_hosts(&url, 0, |host, racer| {
            let checks = |round| {
                [
                    (format!("own {racer}"), slow(100), 1),
                    (format!("shared {round}"), slow(1), 1),
                ]
            };
            (0..50)
                .filter(|&round| host.check_all(&checks(round)).allowed())
                .count()
        });
        let observer = open(&url, 100);
        let spent: u32 = (0..12)
            .map(|racer| 100 - observer.peek(format!("own {racer}"), 0).remaining())
            .sum();
        assert_eq!((granted, spent), (50, 50));
    }
}

#[test]
fn keys_are_prefixed_digests_that_expire_when_the_bucket_is_full() {
    let server = Server::start();
    let limiter = open(&format!("{}/2?prefix=api%20limits:", server.url()), 5);
    limiter.peek("only looked at", 1);
    limiter.check("denied for good", 6);
    limiter.refund("never used", 1);
    limiter.check("secret", 2);

    let mut connection = redis::Client::open(format!("{}/2", server.url())).unwrap();
    let keys: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut connection).unwrap();
    // Hosts that run different versions must agree on this.
    assert_eq!(keys, ["api limits:v1:fd9f8a57a5df3a056adbe486bb77f76b"]);
    let life: u64 = redis::cmd("TTL").arg(&keys).query(&mut connection).unwrap();
    assert!((7200 - PATIENCE.as_secs()..=7200).contains(&life), "{life}");

    let value: Vec<u8> = redis::cmd("GET").arg(&keys).query(&mut connection).unwrap();
    let (&[full_ms, ticks, written_ms], []) = value.as_chunks() else {
        panic!("{value:?}");
    };
    let [full_ms, ticks, written_ms] = [full_ms, ticks, written_ms].map(f64::from_le_bytes);
    assert_eq!(full_ms - written_ms, 7_200_000.0);
    assert!((0.0..=f64::from(1 << 21)).contains(&ticks), "{ticks}");
    let age_s = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - written_ms / 1000.0;
    assert!(age_s.abs() < PATIENCE.as_secs_f64(), "{age_s}");

    limiter.reset("secret");
    let life: u64 = redis::cmd("TTL").arg(&keys).query(&mut connection).unwrap();
    assert!(
        (18_000 - PATIENCE.as_secs()..=18_000).contains(&life),
        "{life}"
    );

    limiter.check("secret", 2);
    limiter.refund("secret", 2);
    wait_until("the key expires", || {
        redis::cmd("EXISTS").arg(&keys).query(&mut connection) == Ok(0)
    });
}

#[test]
fn names_keep_limiters_apart() {
    let server = Server::start();
    let named = |name| builder(&server.url(), slow(1)).name(name).build().unwrap();
    let granted = [("a", "bc"), ("ab", "c"), ("a", "bc")].map(|(name, key)| named(name).allow(key));
    assert_eq!(granted, [true, true, false]);
}

#[test]
fn a_foreign_value_reads_as_a_full_bucket() {
    let server = Server::start();
    let limiter = open(&server.url(), 5);
    limiter.check("key", 3);
    let key: String = server.query("RANDOMKEY");
    for command in ["SET", "LPUSH"] {
        server.run(&format!("DEL {key}"));
        server.run(&format!("{command} {key} junk"));
        let decision = limiter.check("key", 1);
        assert_eq!((decision.remaining(), decision.degraded()), (4, false));
    }
}

#[test]
fn a_server_clock_that_steps_back_adds_no_debt() {
    let server = Server::start();
    let limiter = open(&server.url(), 5);
    limiter.check("key", 3);
    // As if a server whose clock was a day ahead had written it.
    let move_a_day_on =
        "local ms, ticks, written_ms = struct.unpack('<ddd', redis.call('GET', KEYS[1]))
        redis.call('SET', KEYS[1], struct.pack('<ddd', ms + 864e5, ticks, written_ms + 864e5))";
    let mut connection = redis::Client::open(server.url()).unwrap();
    let key: String = server.query("RANDOMKEY");
    redis::cmd("EVAL")
        .arg(move_a_day_on)
        .arg(1)
        .arg(key)
        .exec(&mut connection)
        .unwrap();
    assert!(limiter.peek("key", 1).reset_after() <= Duration::from_millis(3 * 3_600_000 + 1));
}
