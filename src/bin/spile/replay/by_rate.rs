//! A replay under one limit for each client.

use std::fmt::Display;
use std::path::PathBuf;

use ahash::HashMap;
use spile::address::{AddressKey, DEFAULT_IPV6_PREFIX};
use spile::log::Client;
use spile::{Clock, Limit, Limiter};

use super::recording::{Recording, with_enough_capacity};
use super::report::{LimitedClient, Report, most_limited};
use crate::Result;

/// Gives each client a number, which is all that a record holds.
#[derive(Default)]
struct Clients {
    by_address: HashMap<AddressKey, u32>,
    by_name: HashMap<String, u32>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    requests: u64,
    limited: u64,
}

pub fn replay(logs: &[PathBuf], limit: Limit, top: usize) -> Result<Report> {
    let mut clients = Clients::default();
    let recording = Recording::read(logs, |entry, record| {
        record.extend(clients.number(entry.client).to_le_bytes());
    })?;
    let counts = with_enough_capacity(clients.len() as u64, |capacity| {
        let limiter = Limiter::builder(limit)
            .clock(Clock::Manual)
            .capacity(capacity)
            .build()?;
        let mut counts = vec![Counts::default(); clients.len()];
        let is_exact = recording.play(&limiter, |record| {
            let number = u32::from_le_bytes(record.try_into().expect("a record is a number"));
            let counts = &mut counts[number as usize];
            counts.requests += 1;
            counts.limited += u64::from(!limiter.allow(record));
        })?;
        Ok(is_exact.then_some(counts))
    })?;

    let limited_clients = clients.iter().filter_map(|(name, number)| {
        let Counts { requests, limited } = counts[number as usize];
        (limited > 0).then(|| LimitedClient {
            client: name.to_string(),
            rule: None,
            dry_run: false,
            requests: Some(requests),
            limited,
        })
    });
    let limited = counts.iter().map(|counts| counts.limited).sum();
    let mut report = Report::new(recording, limited, clients.len() as u64);
    report.limited_clients = counts.iter().filter(|counts| counts.limited > 0).count() as u64;
    report.top = most_limited(limited_clients, top);
    Ok(report)
}

impl Clients {
    fn len(&self) -> usize {
        self.by_address.len() + self.by_name.len()
    }

    #[inline]
    fn number(&mut self, client: Client<'_>) -> u32 {
        let next = self.len() as u32;
        *match client {
            Client::Address(address) => {
                let key = AddressKey::new(address, DEFAULT_IPV6_PREFIX);
                self.by_address.entry(key).or_insert(next)
            }
            Client::Name(name) => self
                .by_name
                .entry(name.to_ascii_lowercase())
                .or_insert(next),
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&dyn Display, u32)> {
        let addresses = self
            .by_address
            .iter()
            .map(|(key, &number)| (key as _, number));
        addresses.chain(
            self.by_name
                .iter()
                .map(|(name, &number)| (name as _, number)),
        )
    }
}
