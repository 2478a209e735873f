//! Short ways to open a policy and send it requests.

use std::path::PathBuf;

use spile::Clock;
use spile::http::{Header, Options, Policy, Request, Rules, Verdict};
use tempfile::TempDir;

pub const PEER: &str = "192.0.2.1:4000";

/// A manual clock, and so a private table, which is kept small.
pub fn test_options() -> Options {
    Options {
        clock: Some(Clock::Manual),
        capacity: Some(10_000),
        ..Options::default()
    }
}

pub fn policy(toml: &str) -> Policy {
    test_options()
        .open(Rules::from_toml(toml).unwrap())
        .unwrap()
}

pub fn get(path: &str) -> Request<'_> {
    Request::new("GET", path, PEER)
}

pub fn decide_with(policy: &Policy, request: Request, headers: &[(&str, &str)]) -> Verdict {
    let headers: Vec<_> = headers
        .iter()
        .map(|&(name, value)| Header::new(name, value))
        .collect();
    policy.decide(&Request {
        headers: &headers,
        ..request
    })
}

/// How many times in a row the request passes, up to 100.
pub fn admitted(policy: &Policy, request: &Request) -> usize {
    (0..100)
        .take_while(|_| policy.decide(request).allowed())
        .count()
}

pub fn header(verdict: &Verdict, name: &str) -> Option<String> {
    verdict
        .response()
        .headers()
        .into_iter()
        .find(|(found, _)| *found == name)
        .map(|(_, value)| value)
}

pub fn set_ms(policy: &Policy, ms: u64) {
    policy.limiter().set_time(ms * 1_000_000).unwrap();
}

/// A policy file in a folder of its own.
pub struct PolicyFile {
    pub path: PathBuf,
    _folder: TempDir,
}

impl PolicyFile {
    pub fn new(toml: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = Self {
            path: folder.path().join("spile.toml"),
            _folder: folder,
        };
        file.write(toml);
        file
    }

    pub fn write(&self, toml: &str) {
        std::fs::write(&self.path, toml).unwrap();
    }
}
