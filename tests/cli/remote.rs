//! The command on a real Redis.

use std::time::Duration;

use spile::http::{Policy, Request};
use spile::{Limit, Limiter};

use crate::sandbox::Sandbox;
use crate::servers::{PATIENCE, Server};

#[test]
fn it_shares_buckets_with_a_program_and_fails_when_redis_is_gone() {
    let mut server = Server::start();
    let sandbox = Sandbox::new();
    let url = server.url();
    let builder = Limiter::builder(Limit::from_rate("2/day".parse().unwrap()).unwrap());
    let limiter = builder
        .store(&url)
        .name("api")
        .timeout(PATIENCE)
        .build()
        .unwrap();
    let run = |command| {
        sandbox.run(&format!(
            "{command} alice --store {url} --name api --rate 2/day"
        ))
    };
    assert!(limiter.allow("alice"));
    run("check").shows(0, &["0 of 2"]);
    run("peek").shows(1, &["limited"]);
    run("reset").shows(0, &["it had 0 of 2"]);
    assert_eq!(limiter.peek("alice", 1).reset_after(), Duration::ZERO);

    server.kill();
    for command in ["check", "peek", "reset"] {
        run(command).fails_naming(&["did not answer"]);
    }
}

#[test]
fn a_policy_is_reset_in_redis_and_its_outage_shows_in_stats() {
    let mut server = Server::start();
    let sandbox = Sandbox::new();
    let settings = format!(
        "store = '{}'\nlocal_store = 'local'\ntimeout = '60s'",
        server.url()
    );
    sandbox.write("spile.toml", settings + "\ndefault = { rate = '1/day' }");
    let policy = Policy::load(sandbox.path("spile.toml")).unwrap();
    let request = Request::new("GET", "/", "192.0.2.1");
    let run = |command| sandbox.run(&format!("{command} --policy spile.toml"));
    assert!(policy.decide(&request).allowed());
    run("peek 192.0.2.1").shows(1, &["limited"]);
    run("reset 192.0.2.1").shows(0, &["reset: 1 of 1"]);
    assert!(policy.decide(&request).allowed());
    assert!(!run("stats").stdout.contains("Warning"));

    server.kill();
    assert!(policy.decide(&request).degraded());
    let figures = [
        "Warning: The store has been failing",
        "allowed 2\nlimited 1",
        "errors 1\ndegraded 1",
    ];
    run("stats").shows(0, &figures);
    sandbox.run("stats local").shows(0, &figures);
}
