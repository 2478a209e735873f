//! Made-up traffic, and what a token bucket does with it, worked out without spile.

use std::collections::HashMap;
use std::io::Write;

use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};

#[derive(Clone)]
pub struct Request {
    /// Since the start of 1 March 2024, UTC.
    pub second: u64,
    /// As it is logged.
    pub address: String,
    /// As it is reported.
    pub client: String,
    pub path: &'static str,
}

impl Request {
    pub fn new(second: u64, address: &str, path: &'static str) -> Self {
        let (address, client) = (address.into(), address.into());
        Self {
            second,
            address,
            client,
            path,
        }
    }

    pub fn line(&self) -> String {
        self.line_in_zone(0)
    }

    /// As a server so many hours east of Greenwich logs it.
    pub fn line_in_zone(&self, hours: u64) -> String {
        let Self { address, path, .. } = self;
        let time = self.second + hours * 3600;
        let (day, hour, minute, second) = (
            1 + time / 86_400,
            time / 3600 % 24,
            time / 60 % 60,
            time % 60,
        );
        format!(
            "{address} - - [{day:02}/Mar/2024:{hour:02}:{minute:02}:{second:02} +{hours:02}00] \
             \"GET {path} HTTP/1.1\" 200 512 \"-\" \"curl/8.5.0\"\n"
        )
    }
}

pub fn log_of<'a>(requests: impl IntoIterator<Item = &'a Request>) -> String {
    requests.into_iter().map(Request::line).collect()
}

/// Bursts of requests in time order, from a few busy clients and many quiet ones.
pub fn generate(seed: u64, count: usize, clients: u16) -> Vec<Request> {
    let mut random = Rng::with_seed(seed);
    let mut requests = Vec::new();
    let mut second = 0;
    while requests.len() < count {
        second += u64::from(random.u8(..4) == 0);
        let most = random.u16(..clients);
        let number = random.u16(..=most);
        for _ in 0..random.u8(1..9) {
            let (address, client) = spell(number, &mut random);
            let path = ["/", "/login", "/search?q=1"][random.usize(..3)];
            requests.push(Request {
                second,
                address,
                client,
                path,
            });
        }
    }
    requests.truncate(count);
    requests
}

fn spell(number: u16, random: &mut Rng) -> (String, String) {
    let [high, low] = number.to_be_bytes();
    let client = format!("198.18.{high}.{low}");
    match (number % 5, random.u8(..3)) {
        (1, _) => {
            let network = format!("2001:db8:1:{number:x}::");
            (format!("{network}{:x}", random.u16(1..)), network + "/64")
        }
        (2, _) => (
            format!("Host-{number}.example"),
            format!("host-{number}.example"),
        ),
        (_, 0) => (format!("::ffff:{client}"), client),
        (_, 1) => (format!("{client}:{}", random.u16(1024..)), client),
        _ => (client.clone(), client),
    }
}

/// `tokens` every `seconds`, up to `burst`.
#[derive(Clone, Copy)]
pub struct Model {
    pub tokens: u64,
    pub seconds: u64,
    pub burst: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub requests: u64,
    pub limited: u64,
}

impl Model {
    pub fn arguments(self) -> [String; 2] {
        let Self {
            tokens,
            seconds,
            burst,
        } = self;
        [
            format!("--rate={tokens}/{seconds}s"),
            format!("--burst={burst}"),
        ]
    }

    /// Counts by client. Levels are in tokens times `seconds`, which keeps them whole.
    pub fn run<'a>(
        self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> HashMap<&'a str, Counts> {
        let full = self.burst * self.seconds;
        let mut levels = HashMap::new();
        let mut counts: HashMap<&str, Counts> = HashMap::new();
        for Request { second, client, .. } in requests {
            let (level, since) = levels.entry(client).or_insert((full, *second));
            *level = full.min(*level + (second - *since) * self.tokens);
            *since = *second;
            let counts = counts.entry(client).or_default();
            counts.requests += 1;
            match level.checked_sub(self.seconds) {
                Some(left) => *level = left,
                None => counts.limited += 1,
            }
        }
        counts
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
