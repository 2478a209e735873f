//! `spile replay --rate`, against the model in `traffic`.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::forgo_huge_pages;
use crate::sandbox::{Outcome, SPILE, Sandbox};
use crate::traffic::{Model, Request, generate, gzip, log_of};

const SLOW: Model = Model {
    tokens: 10,
    seconds: 60,
    burst: 20,
};

fn replay(sandbox: &Sandbox, model: Model, logs: &[&str]) -> Value {
    let [rate, burst] = model.arguments();
    let options = ["replay", "--json", "--top=5", &rate, &burst];
    sandbox.spile(options.iter().chain(logs)).json()
}

#[track_caller]
fn assert_agrees(report: &Value, model: Model, requests: &[Request]) {
    let mut counts = Vec::from_iter(model.run(requests));
    counts.sort_by_key(|&(client, counts)| (Reverse(counts.limited), client));
    let limited: u64 = counts.iter().map(|(_, counts)| counts.limited).sum();
    assert!(limited > 0, "the traffic must reach the limit");
    assert_eq!(report["requests"], requests.len());
    assert_eq!(report["allowed"], requests.len() as u64 - limited);
    assert_eq!(report["limited"], limited);
    assert_eq!(report["clients"], counts.len());
    counts.retain(|(_, counts)| counts.limited > 0);
    assert_eq!(report["limited_clients"], counts.len());
    let top = counts.iter().take(5).map(|(client, counts)| {
        json!({"client": client, "requests": counts.requests, "limited": counts.limited})
    });
    assert_eq!(report["top"], Value::from_iter(top));
}

#[test]
fn counts_agree_with_the_model_under_random_limits() {
    let sandbox = Sandbox::new();
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let model = Model {
            tokens: random.u64(1..8),
            seconds: random.u64(1..100),
            burst: random.u64(0..8),
        };
        let requests = generate(seed, 3000, random.u16(1..300));
        sandbox.write("access.log", log_of(&requests));
        let report = replay(&sandbox, model, &["access.log"]);
        assert_agrees(&report, model, &requests);
        assert_eq!(report["skipped"], 0);
    }
}

#[test]
fn lines_may_be_minutes_late_or_in_any_order() {
    let sandbox = Sandbox::new();
    // More than fits the sorter's memory.
    let requests = generate(1, 450_000, 500);
    let mut random = fastrand::Rng::with_seed(1);
    let mut written: Vec<&Request> = requests.iter().collect();
    written.sort_by_cached_key(|request| request.second + random.u64(..900));
    sandbox.write("late.log", log_of(written.iter().copied()));
    random.shuffle(&mut written);
    sandbox.write("shuffled.log", log_of(written));
    for log in ["late.log", "shuffled.log"] {
        assert_agrees(&replay(&sandbox, SLOW, &[log]), SLOW, &requests);
    }
}

#[test]
fn rotated_logs_of_servers_in_different_zones_are_one_timeline() {
    let sandbox = Sandbox::new();
    let requests = generate(2, 6000, 20);
    let mut random = fastrand::Rng::with_seed(2);
    let (west, east): (Vec<_>, Vec<_>) = requests.iter().partition(|_| random.bool());
    let mut rotated = west
        .chunks(west.len().div_ceil(3))
        .map(|part| log_of(part.iter().copied()));
    sandbox.write("west.log.2.gz", gzip(rotated.next().unwrap()));
    sandbox.write("west.log.1", rotated.next().unwrap());
    sandbox.write("west.log", rotated.next().unwrap());
    sandbox.write(
        "east.log",
        String::from_iter(east.iter().map(|request| request.line_in_zone(9))),
    );
    sandbox.write("fresh.log", "");
    let mut logs = [
        "west.log",
        "west.log.1",
        "west.log.2.gz",
        "east.log",
        "./east.log",
        "fresh.log",
    ];
    for _ in 0..3 {
        random.shuffle(&mut logs);
        let report = replay(&sandbox, SLOW, &logs);
        assert_agrees(&report, SLOW, &requests);
        let notes = json!([
            "east.log was named twice and read once",
            "fresh.log is empty"
        ]);
        assert_eq!(report["notes"], notes);
    }
}

#[test]
fn a_log_gives_the_same_counts_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let requests = generate(3, 1000, 10);
    let log = log_of(&requests);
    let (first_half, second_half) = (log_of(&requests[..500]), log_of(&requests[500..]));
    let prefixed =
        |prefix: &str| String::from_iter(log.split_inclusive('\n').flat_map(|line| [prefix, line]));
    let utf16 = format!("\u{feff}{log}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants: [(&str, Vec<u8>); 13] = [
        ("crlf", log.replace('\n', "\r\n").into()),
        ("cr", log.replace('\n', "\r").into()),
        ("blank-lines", log.replace('\n', "\n\n \t\n").into()),
        ("no-last-newline", log.trim_end().into()),
        (
            "boms",
            format!("\u{feff}{first_half}\u{feff}{second_half}").into(),
        ),
        ("utf-16", utf16),
        (
            "latin-1",
            log.bytes()
                .map(|byte| if byte == b'q' { 0xe9 } else { byte })
                .collect(),
        ),
        ("common", log.replace(" \"-\" \"curl/8.5.0\"", "").into()),
        ("virtual-host", prefixed("example.com:443 ").into()),
        ("syslog", prefixed("Mar  1 00:00:00 web nginx[7]: ").into()),
        ("copytruncate", ("\0".repeat(3 << 20) + &log).into()),
        ("gzip", gzip(&log)),
        (
            "gzip-members",
            [gzip(first_half), gzip(second_half)].concat(),
        ),
    ];
    for (name, bytes) in variants {
        sandbox.write(name, bytes);
        let report = replay(&sandbox, SLOW, &[name]);
        assert_eq!(report["skipped"], 0, "{name}");
        assert_agrees(&report, SLOW, &requests);
        for line in ["replay", "replay -"] {
            let line = format!("{line} --json --top 5 --rate 10/min --burst 20");
            assert_eq!(sandbox.run_with_input(&line, name).json(), report, "{name}");
        }
    }
}

#[test]
fn no_client_is_forgotten_among_many() {
    let sandbox = Sandbox::new();
    let addresses: Vec<String> = (0..150_000_u32)
        .map(|number| std::net::Ipv4Addr::from(0x0a00_0000 + number).to_string())
        .collect();
    let round = |second| {
        addresses
            .iter()
            .map(move |address| Request::new(second, address, "/"))
    };
    let requests: Vec<Request> = round(0).chain(round(86_399)).collect();
    sandbox.write("access.log", log_of(&requests));
    let daily = Model {
        tokens: 1,
        seconds: 86_400,
        burst: 1,
    };
    assert_agrees(&replay(&sandbox, daily, &["access.log"]), daily, &requests);
}

#[test]
fn memory_does_not_grow_with_lines() {
    forgo_huge_pages();
    let sandbox = Sandbox::new();
    let block = log_of(&generate(4, 10_000, 100));
    let peak_kib = |blocks: usize| {
        let mut log = BufWriter::new(File::create(sandbox.path("access.log")).unwrap());
        (0..blocks).for_each(|_| log.write_all(block.as_bytes()).unwrap());
        log.flush().unwrap();
        let mut time = sandbox.command("/usr/bin/time");
        time.args([
            "--format=%M",
            "--output=peak",
            SPILE,
            "replay",
            "access.log",
            "--rate=1/s",
        ]);
        assert!(time.stdout(Stdio::null()).status().unwrap().success());
        fs::read_to_string(sandbox.path("peak"))
            .unwrap()
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    let (small, large) = (peak_kib(25), peak_kib(250));
    assert!(large < small + 4096, "{small} KiB grew to {large} KiB");
}

#[test]
fn unreadable_lines_are_counted_and_the_first_is_shown_harmlessly() {
    let sandbox = Sandbox::new();
    let good = Request::new(0, "192.0.2.1", "/").line();
    let too_long = good.replace("curl", &"x".repeat(2 << 20));
    sandbox.write(
        "a.log",
        format!("{good}\n\x1b[2Jjunk /?key=secret\n{too_long}{good}"),
    );
    sandbox.write("b.log", format!("more junk\n{good}"));
    let report = replay(&sandbox, SLOW, &["a.log", "b.log"]);
    assert_eq!(
        (&report["requests"], &report["skipped"]),
        (&json!(3), &json!(3))
    );
    let first = json!({"file": "a.log", "line": 3, "text": "\x1b[2Jjunk /…"});
    assert_eq!(report["first_skipped"], first);
    let outcome = sandbox.run("replay a.log --rate 1/s");
    outcome.shows(0, &["skipped 2", "a.log:3", r"\u{1b}[2Jjunk /…"]);
}

#[test]
fn a_mistake_is_an_error_that_names_its_cause() {
    let sandbox = Sandbox::new();
    let log = log_of(&generate(5, 1000, 10));
    sandbox.write("good.log", &log);
    sandbox.write(
        "error.log",
        "2024/03/01 00:00:00 [error] 7#7: no such file\n",
    );
    sandbox.write("empty.log", "\n");
    sandbox.write("cut.gz", &gzip(&log)[..1000]);
    for (line, causes) in [
        (
            "good.log error.log --rate 1/s",
            &["error.log", "line 1", "[error]"][..],
        ),
        ("empty.log --rate 1/s", &["empty.log is empty"]),
        ("--rate 1/s", &["standard input is empty"]),
        (
            "good.log missing.log --rate 1/s",
            &["missing.log", "No such file"],
        ),
        (". --rate 1/s", &["directory"]),
        ("cut.gz --rate 1/s", &["cut.gz"]),
        ("good.log", &["--rate"]),
        ("good.log --rate fast", &["fast"]),
        ("good.log --rate 1/day --burst 4000000000", &["10 years"]),
    ] {
        sandbox.run(&format!("replay {line}")).fails_naming(causes);
    }
}

#[test]
fn a_temporary_folder_is_needed_only_for_a_large_log() {
    let sandbox = Sandbox::new();
    let line = Request::new(0, "192.0.2.1", "/").line();
    let replay_lines = |count| {
        sandbox.write("access.log", line.repeat(count));
        let mut command = sandbox.command(SPILE);
        command.env("TMPDIR", sandbox.path("missing"));
        Outcome::of(command.args(["replay", "access.log", "--rate=3/s"]))
    };
    replay_lines(10).shows(0, &["allowed 3", "limited 7"]);
    replay_lines(300_000).fails_naming(&["missing", "TMPDIR"]);
}
