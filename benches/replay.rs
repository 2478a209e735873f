//! `spile replay` on ten million lines. An argument selects the rows whose names contain it.

mod common;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use common::{is_wanted, medians, print_row};
use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use serde_json::Value;

const START_SECOND: i64 = 1_709_251_200;
const LINES_PER_SECOND: u64 = 500;
const LATEST_SECONDS: i64 = 120;

/// Slow enough that no token comes back within the log, so each client is allowed its burst.
const RATE: &str = "1/day";
const BURST: u32 = 10;

#[derive(Clone, Copy)]
struct Work {
    row: &'static str,
    lines: u64,
    clients: u32,
    gzip: bool,
    policy: bool,
}

const PLAIN: Work = Work {
    row: "replay",
    lines: 10_000_000,
    clients: 1_000_000,
    gzip: false,
    policy: false,
};
const SMALL: Work = Work {
    row: "replay-small",
    lines: 1_000_000,
    clients: 100_000,
    ..PLAIN
};
const WORKS: [Work; 4] = [
    SMALL,
    Work {
        row: "replay-large",
        ..PLAIN
    },
    Work {
        row: "replay-gzip",
        gzip: true,
        ..SMALL
    },
    Work {
        row: "replay-policy",
        policy: true,
        ..SMALL
    },
];

fn main() {
    for work in WORKS.iter().filter(|work| is_wanted(work.row)) {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let allowed = write_log(work, &folder.path().join("access.log"));
        let [elapsed_ns, peak_bytes] = medians(|| replay(work, folder.path(), allowed));
        let Work {
            row,
            lines,
            clients,
            ..
        } = *work;
        let kind = [(work.gzip, ", gzipped"), (work.policy, ", by policy")];
        let kind = String::from_iter(kind.iter().filter(|kind| kind.0).map(|kind| kind.1));
        let name = format!("spile replay, {lines} lines from {clients} clients{kind}");
        let work = format!("{name}: time per line");
        print_row(row, &work, elapsed_ns / lines as f64, None, "ns", "-");
        let (row, name) = (format!("{row}-memory"), name + ": memory per client");
        print_row(&row, &name, peak_bytes / f64::from(clients), None, "B", "-");
    }
}

/// Writes a combined log that is minutes out of order, and returns how much of it is allowed.
fn write_log(work: &Work, path: &Path) -> u64 {
    let file = File::create(path).unwrap();
    let file: Box<dyn Write> = if work.gzip {
        Box::new(GzEncoder::new(file, Compression::default()))
    } else {
        Box::new(file)
    };
    let mut log = BufWriter::with_capacity(1 << 20, file);
    let seconds = (work.lines / LINES_PER_SECOND) as i64 + LATEST_SECONDS;
    let times: Vec<String> = (START_SECOND..=START_SECOND + seconds)
        .map(|second| Timestamp::from_second(second).unwrap())
        .map(|time| time.strftime("%d/%b/%Y:%H:%M:%S +0000").to_string())
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut requests = vec![0; work.clients as usize];
    for line in 0..work.lines {
        let client = random.u32(..work.clients);
        requests[client as usize] += 1;
        let second = (line / LINES_PER_SECOND) as i64 + random.i64(0..LATEST_SECONDS);
        writeln!(
            log,
            "{} - - [{}] \"GET /api/items/{}?page=2 HTTP/1.1\" 200 {} \"https://example.com/\" \
             \"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\"",
            Ipv4Addr::from(client.wrapping_mul(0x9e37_79b1)),
            times[second as usize],
            random.u16(..),
            random.u16(..),
        )
        .unwrap();
    }
    log.flush().unwrap();
    requests
        .iter()
        .map(|&count| u64::from(BURST.min(count)))
        .sum()
}

/// Returns the nanoseconds taken and the peak memory in bytes.
fn replay(work: &Work, folder: &Path, allowed: u64) -> [f64; 2] {
    let mut command = Command::new("/usr/bin/time");
    command
        .current_dir(folder)
        .args(["--format=%M", env!("CARGO_BIN_EXE_spile")]);
    command.args(["replay", "access.log", "--json"]);
    if work.policy {
        let route = format!("[[route]]\npath = '/api/**'\nrate = '{RATE}'\nburst = {BURST}\n");
        fs::write(folder.join("spile.toml"), route).unwrap();
        command.args(["--policy", "spile.toml"]);
    } else {
        command.args(["--rate", RATE, "--burst", &BURST.to_string()]);
    }
    let start = Instant::now();
    let output = command.output().unwrap();
    let elapsed_ns = start.elapsed().as_nanos() as f64;
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&report["requests"], &report["allowed"]),
        (&work.lines.into(), &allowed.into())
    );
    [elapsed_ns, 1024.0 * stderr.trim().parse::<f64>().unwrap()]
}
