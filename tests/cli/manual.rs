//! Runs every example in `docs/command.md`, and compares what it prints.

use std::path::Path;
use std::thread;
use std::time::Duration;

use spile::http::{self, Policy};

use crate::common::blocks;
use crate::sandbox::{Outcome, SPILE, Sandbox};
use crate::traffic::{Request, gzip, log_of};

const PAGE: &str = include_str!("../../docs/command.md");

/// An hour of fifty readers, a crawler that comes in bursts, and someone guessing passwords.
fn hour_of_traffic(start: u64) -> String {
    let mut requests = Vec::new();
    for second in start..start + 3600 {
        requests.push(Request::new(
            second,
            &format!("198.51.100.{}", second % 50),
            "/",
        ));
        for (address, path, every, count) in [
            ("192.0.2.44", "/search", 60, 12),
            ("2001:db8::7", "/", 900, 8),
            ("203.0.113.7", "/login", 20, 1),
        ] {
            let count = if second % every == 0 { count } else { 0 };
            requests.extend(vec![Request::new(second, address, path); count]);
        }
    }
    log_of(&requests).replace("GET /login", "POST /login")
}

/// Times move on, and the widths of columns with them.
fn without_times(text: &str) -> String {
    let is_time = |word: &str| {
        let number = word.trim_end_matches(',').strip_suffix(['h', 'm', 's']);
        number.is_some_and(|number| number.trim_end_matches('m').parse::<u32>().is_ok())
    };
    let words = |line: &str| {
        Vec::from_iter(line.split_whitespace().filter(|word| !is_time(word))).join(" ")
    };
    Vec::from_iter(text.lines().map(words)).join("\n")
}

#[test]
fn every_example_prints_what_the_page_shows() {
    let sandbox = Sandbox::new();
    sandbox.write("spile.toml", blocks(PAGE, "toml")[0]);
    sandbox.write("access.log.1.gz", gzip(hour_of_traffic(0)));
    sandbox.write("access.log", hour_of_traffic(3600));
    let gateway = Policy::load(sandbox.path("spile.toml")).unwrap();
    for _ in 0..12 {
        gateway.decide(&http::Request::new("POST", "/login", "203.0.113.7:4000"));
    }

    // The page shows the fast `always` rule's bucket as full again.
    thread::sleep(Duration::from_millis(200));

    let mut differences = String::new();
    let folder = Path::new(SPILE).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    for block in blocks(PAGE, "console") {
        let (commands, shown): (Vec<&str>, Vec<&str>) =
            block.lines().partition(|line| line.starts_with("$ "));
        let script = String::from_iter(commands.iter().map(|line| format!("\n{}", &line[2..])));
        let mut shell = sandbox.command("sh");
        let printed = Outcome::of(
            shell
                .env("PATH", &path)
                .args(["-c", &format!("exec 2>&1{script}")]),
        )
        .stdout;
        assert!(!printed.is_empty());
        if without_times(&printed) != without_times(&shown.join("\n")) {
            differences += &format!("{script}\nprinted:\n{printed}");
        }
    }
    assert!(differences.is_empty(), "{differences}");
    assert!(blocks(PAGE, "console").len() >= 6);
}
