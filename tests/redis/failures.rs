//! Servers that fail while callers keep coming.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use spile::{Action, Decision, Limiter, OnStoreError, Operation};

use crate::servers::{Cluster, Program, SentinelSet, Server, wait_until};
use crate::{builder, open, slow, wait_for_service};

const TIMEOUT: Duration = Duration::from_millis(300);
/// A loaded machine can hold a thread up this long. A call without a deadline takes far longer.
const NOISE: Duration = Duration::from_secs(3);
/// From when the servers work again. It usually takes under a second.
const RESUMES_WITHIN: Duration = Duration::from_secs(5);
const BURST: u32 = 80_000;
/// Enough that each of three nodes has some.
const KEYS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

fn impatient(url: &str, on_store_error: OnStoreError) -> Limiter {
    let limiter = builder(url, slow(BURST))
        .timeout(TIMEOUT)
        .on_store_error(on_store_error)
        .build()
        .unwrap();
    wait_for_service(&limiter);
    limiter
}

/// Callers that check [`KEYS`], alone and in pairs, and a client that has no tokens left.
struct Load<'a> {
    limiter: &'a Limiter,
    is_over: AtomicBool,
    /// Those for [`KEYS`]. The drained client's are mostly answered on this host.
    calls: AtomicU64,
    taken: AtomicU64,
    granted_to_drained: AtomicU64,
    longest_call: Mutex<Duration>,
}

impl Load<'_> {
    fn during(limiter: &Limiter, trouble: impl FnOnce(&Load<'_>)) -> Load<'_> {
        let drained = || {
            limiter.apply(Operation::new("drained", Action::Check { cost: 1 }).with_limit(&slow(3)))
        };
        wait_until(
            "the client is drained",
            || matches!(drained(), each if !each.allowed() && !each.degraded()),
        );
        let load = Load {
            limiter,
            is_over: false.into(),
            calls: 0.into(),
            taken: 0.into(),
            granted_to_drained: 0.into(),
            longest_call: Mutex::default(),
        };
        thread::scope(|scope| {
            for caller in 0..4 {
                let load = &load;
                scope.spawn(move || load.call_until_over(caller));
            }
            let _end_even_on_failure = Ending(&load.is_over);
            load.run_on();
            trouble(&load);
            load.run_on();
        });
        let longest_call = *load.longest_call.lock().unwrap();
        println!("the longest call took {longest_call:?}");
        assert!(longest_call < TIMEOUT + NOISE, "{longest_call:?}");
        load
    }

    fn call_until_over(&self, caller: usize) {
        for turn in (caller..).take_while(|_| !self.is_over.load(Relaxed)) {
            let (key, next) = (KEYS[turn % KEYS.len()], KEYS[(turn + 1) % KEYS.len()]);
            let began = Instant::now();
            let (counter, count) = match caller {
                0 => (
                    &self.granted_to_drained,
                    self.limiter.check_with("drained", 1, &slow(3)).taken(),
                ),
                1 => (
                    &self.taken,
                    2 * self
                        .limiter
                        .check_all(&[key, next].map(|key| (key, slow(BURST), 1)))
                        .decision
                        .taken(),
                ),
                _ => (&self.taken, self.limiter.check(key, 1).taken()),
            };
            let took = began.elapsed();
            let mut longest_call = self.longest_call.lock().unwrap();
            *longest_call = took.max(*longest_call);
            drop(longest_call);
            counter.fetch_add(count, Relaxed);
            self.calls.fetch_add((caller != 0).into(), Relaxed);
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn run_on(&self) {
        let enough = self.calls.load(Relaxed) + 200;
        wait_until("more calls are made", || self.calls.load(Relaxed) >= enough);
    }

    fn wait_for_outage(&self) {
        wait_until("calls are degraded", || {
            self.peek_all().iter().any(Decision::degraded)
        });
        self.run_on();
    }

    /// The servers must be working again.
    #[track_caller]
    fn wait_for_service(&self) {
        let began = Instant::now();
        wait_until("no call is degraded", || {
            !self.peek_all().iter().any(Decision::degraded)
        });
        let took = began.elapsed();
        println!("service resumed after {took:?}");
        assert!(took < RESUMES_WITHIN, "{took:?}");
    }

    fn peek_all(&self) -> [Decision; KEYS.len()] {
        KEYS.map(|key| self.limiter.peek(key, 0))
    }

    /// Every call was charged in the store, once.
    fn assert_exact(&self) {
        let spent: u32 = self
            .peek_all()
            .iter()
            .map(|each| BURST - each.remaining())
            .sum();
        assert_eq!(
            (u64::from(spent), self.limiter.last_error()),
            (self.taken.load(Relaxed), None)
        );
        self.assert_drained_got(0);
    }

    #[track_caller]
    fn assert_drained_got(&self, at_most: u64) {
        let granted = self.granted_to_drained.load(Relaxed);
        assert!(granted <= at_most, "{granted}");
    }
}

struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn killed_and_restarted() {
    let mut server = Server::start();
    let limiter = impatient(&server.url(), OnStoreError::Local);
    let load = Load::during(&limiter, |load| {
        server.kill();
        load.wait_for_outage();
        load.assert_drained_got(0);
        server.restart();
        load.wait_for_service();
    });
    // The server has forgotten the client.
    load.assert_drained_got(3);
    assert!(limiter.stats().store_errors > 0);
    assert!(limiter.last_error().is_some());
}

#[test]
fn stopped_and_resumed() {
    let server = Server::start();
    let limiter = impatient(&server.url(), OnStoreError::Local);
    let load = Load::during(&limiter, |load| {
        server.stop();
        load.wait_for_outage();
        server.resume();
        load.wait_for_service();
    });
    load.assert_drained_got(0);
}

#[test]
fn scripts_flushed() {
    for program in Program::ALL {
        let server = Server::start_with(program, "");
        let limiter = open(&server.url(), BURST);
        let flush = |load: &Load<'_>| {
            server.run("SCRIPT FLUSH");
            load.run_on();
        };
        Load::during(&limiter, |load| (0..3).for_each(|_| flush(load))).assert_exact();
    }
}

#[test]
fn a_server_that_answers_but_will_not_write() {
    let (server, mut gone) = (Server::start(), Server::start());
    gone.kill();
    let limiter = impatient(&server.url(), OnStoreError::Local);
    let load = Load::during(&limiter, |load| {
        for (trouble, cause, repair) in [
            ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
            (
                &format!("REPLICAOF 127.0.0.1 {}", gone.port),
                "READONLY",
                "REPLICAOF NO ONE",
            ),
            ("CLIENT PAUSE 60000 WRITE", "timeout", "CLIENT UNPAUSE"),
        ] {
            server.run(trouble);
            wait_until(cause, || {
                limiter
                    .last_error()
                    .is_some_and(|error| error.to_string().contains(cause))
            });
            load.wait_for_outage();
            server.run(repair);
            load.wait_for_service();
        }
    });
    load.assert_drained_got(0);
}

#[test]
fn a_check_that_timed_out_is_not_sent_again_and_later_ones_do_not_wait() {
    let server = Server::start();
    let limiter = impatient(&server.url(), OnStoreError::Allow);
    server.stop();
    let began = Instant::now();
    assert!((0..1000).all(|_| limiter.check("key", 1).degraded()));
    assert!(began.elapsed() < 100 * TIMEOUT);
    server.resume();
    wait_for_service(&limiter);
    // The server may still have found the first in its buffer.
    assert!(open(&server.url(), BURST).peek("key", 0).remaining() >= BURST - 1);
}

#[test]
fn a_connection_that_was_closed_while_idle_is_replaced_unasked() {
    let server = Server::start();
    let limiter = open(&server.url(), 5);
    assert!(limiter.allow("key"));
    let rehearsals = server.calls("mget");
    server.run("CLIENT KILL TYPE normal");
    wait_until("it has connected again", || {
        server.calls("mget") > rehearsals
    });
    let pings = server.calls("ping");
    wait_until("it uses the connection", || server.calls("ping") > pings);
    assert_eq!(
        (
            limiter.check("key", 1).remaining(),
            limiter.stats().store_errors
        ),
        (3, 0)
    );
}

#[test]
fn each_choice_for_an_outage() {
    let mut server = Server::start();
    let open = |choice| {
        builder(&server.url(), slow(5))
            .name(format!("{choice:?}"))
            .on_store_error(choice)
            .build()
            .unwrap()
    };
    let limiters = [OnStoreError::Local, OnStoreError::Allow, OnStoreError::Deny].map(open);
    let other_host = open(OnStoreError::Local);
    other_host.check("key", 2);
    for limiter in &limiters {
        assert!(limiter.check("key", 3).allowed());
        limiter.refund("key", 2);
    }
    server.kill();

    let granted = limiters.each_ref().map(|limiter| {
        let jointly = limiter.check_all(&[("key", slow(5), 1), ("other", slow(5), 1)]);
        let alone = limiter.check_many(&["key"; 9]);
        assert!(jointly.decision.degraded() && alone.iter().all(Decision::degraded));
        assert_eq!(
            (limiter.stats().store_errors, limiter.stats().degraded),
            (2, 10)
        );
        assert_eq!(limiter.check("key", 6).retry_after(), None);
        usize::from(jointly.allowed()) + alone.iter().filter(|each| each.allowed()).count()
    });
    assert_eq!(granted, [2, 10, 0]);
    assert_eq!(
        limiters[2].check("key", 1).retry_after(),
        Some(Duration::from_secs(1))
    );
}

#[test]
fn sentinels_replace_a_dead_master() {
    let mut set = SentinelSet::start(Program::Redis);
    let limiter = impatient(&set.url(), OnStoreError::Local);
    let load = Load::during(&limiter, |load| {
        wait_until("the replica has every key", || {
            set.replica.query::<usize>("DBSIZE") > KEYS.len()
        });
        set.master.kill();
        load.wait_for_outage();
        set.wait_for_promotion();
        load.wait_for_service();
    });
    load.assert_drained_got(0);
}

#[test]
fn sentinels_replace_a_master_that_goes_on_taking_writes() {
    let mut set = SentinelSet::start(Program::OldestRedis);
    // They can then never tell the old master that it is one no more.
    set.master
        .run("ACL SETUSER default -slaveof -replicaof -client");
    let limiter = impatient(&set.url(), OnStoreError::Local);
    set.sentinels.remove(0).kill();
    Load::during(&limiter, |load| {
        wait_until("a failover begins", || {
            set.sentinels[0]
                .try_query::<()>("SENTINEL FAILOVER main")
                .is_ok()
        });
        set.wait_for_promotion();
        wait_until("calls reach the new master", || {
            set.replica.calls("evalsha") > 10
        });
        load.wait_for_service();
    });
    assert!(
        set.master
            .query::<String>("INFO replication")
            .contains("role:master")
    );
}

#[test]
fn a_cluster_is_resharded() {
    for program in Program::ALL {
        let mut cluster = Cluster::start(program);
        // A master that no client has heard of.
        let newcomer = cluster.add_node();
        let limiter = open(
            &cluster
                .url()
                .replace(&format!(",{}", cluster.nodes[newcomer].address()), ""),
            BURST,
        );
        let load = Load::during(&limiter, |load| {
            let keys: Vec<String> = cluster.nodes[0].query("KEYS *");
            for (key, to) in keys.iter().zip([newcomer, 1]) {
                let slot = cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {key}"));
                cluster.begin_migration(slot, 0, to);
                load.run_on();
                cluster.end_migration(slot, 0, to);
                load.run_on();
            }
        });
        load.assert_exact();
        let refusals: String = cluster.nodes[0].query("INFO errorstats");
        assert!(
            refusals.contains("ASK") && refusals.contains("MOVED"),
            "{refusals}"
        );
    }
}

#[test]
fn a_cluster_master_freezes_and_its_replica_takes_over() {
    let mut cluster = Cluster::start(Program::Redis);
    cluster.add_replica(0);
    let limiter = impatient(&cluster.url(), OnStoreError::Local);
    let load = Load::during(&limiter, |load| {
        let held = |node: usize| cluster.nodes[node].query::<usize>("DBSIZE");
        wait_until("every key is replicated", || {
            held(3) + held(1) + held(2) > KEYS.len()
        });
        cluster.nodes[0].stop();
        wait_until("only its own slots are degraded", || {
            (1..KEYS.len()).contains(
                &load
                    .peek_all()
                    .iter()
                    .filter(|each| each.degraded())
                    .count(),
            )
        });
        cluster.give_up_on(0);
        wait_until("the replica is master", || {
            cluster.nodes[3]
                .query::<String>("INFO replication")
                .contains("role:master")
        });
        load.wait_for_service();
    });
    load.assert_drained_got(0);
}

#[test]
fn a_whole_cluster_is_restarted() {
    let mut cluster = Cluster::start(Program::Valkey);
    let limiter = impatient(&cluster.url(), OnStoreError::Local);
    let load = Load::during(&limiter, |load| {
        cluster.nodes.iter_mut().for_each(Server::kill);
        wait_until("the limiter has given up its links", || {
            limiter
                .last_error()
                .is_some_and(|error| error.to_string().contains("refused"))
        });
        load.assert_drained_got(0);
        cluster.nodes.iter_mut().for_each(Server::restart);
        cluster.wait_until_up();
        load.wait_for_service();
    });
    load.assert_drained_got(3);
}
