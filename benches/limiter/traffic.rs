//! The requests that every contender gets.

use std::net::Ipv4Addr;

use crate::harness::PASS;

/// Distinct clients, and a pass of requests from them.
pub struct Traffic {
    pub clients: Vec<String>,
    /// Each has its own copy of its key, as a request that has just been read would.
    pub requests: Vec<String>,
}

impl Traffic {
    pub fn uniform(clients: usize) -> Self {
        Self::drawn(addresses(clients), |random, count| random.usize(..count))
    }

    /// The client of rank r sends about 1/r as much as the first.
    pub fn zipf(clients: usize) -> Self {
        Self::drawn(addresses(clients), |random, count| {
            (count as f64).powf(random.f64()) as usize - 1
        })
    }

    pub fn with_key_len(clients: usize, len: usize) -> Self {
        let key = |index: usize| {
            let letters = (0..len).map(|place| index >> (6 * (place % 4)) & 63);
            letters
                .map(|letter| char::from(b'0' + letter as u8))
                .collect()
        };
        Self::drawn((0..clients).map(key).collect(), |random, count| {
            random.usize(..count)
        })
    }

    fn drawn(clients: Vec<String>, draw: impl Fn(&mut fastrand::Rng, usize) -> usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let requests = (0..PASS)
            .map(|_| clients[draw(&mut random, clients.len())].clone())
            .collect();
        Self { clients, requests }
    }
}

/// Distinct dotted quads in no order.
pub fn addresses(count: usize) -> Vec<String> {
    (1..=count as u32)
        .map(|index| Ipv4Addr::from(index.wrapping_mul(0x9e37_79b1)).to_string())
        .collect()
}
