//! A Cluster's masters: which serves which slot, and a link to each.
//!
//! A master that fails costs one timeout. From then on its slots fail at once, while it is dialled
//! in the background and the others are asked who has taken over.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use redis::cluster_routing::Slot;
use redis::{Cmd, FromRedisValue, Value};

use super::link::{Dialer, Link, outage, refusal};
use super::url::Address;
use crate::store::StoreError;
use crate::store::process::spawn;

const SLOTS: usize = 16_384;

/// The first slot, the last, and their master.
type SlotRange = (u16, u16, Address);

pub(super) struct Nodes {
    dialer: Arc<Dialer>,
    connect_timeout: Duration,
    owners: HashMap<Slot, Arc<Address>, ahash::RandomState>,
    nodes: HashMap<Arc<Address>, Node>,
    /// A node has said something that casts doubt on `owners`.
    pub(super) is_in_doubt: bool,
    /// Masters take turns to be asked for the slots, in case one is cut off from the rest.
    turn: usize,
}

#[derive(Default)]
struct Node {
    /// `None` until the first dial has been waited for.
    link: Option<Result<Link, StoreError>>,
    dialling: Option<Receiver<Result<Link, StoreError>>>,
}

impl Nodes {
    pub(super) fn discover(
        dialer: &Arc<Dialer>,
        seeds: &[Address],
        timeout: Duration,
    ) -> Result<Self, StoreError> {
        let ranges = dialer.ask_any(seeds, timeout, |mut link, deadline| {
            let reply = link.ask(&slots_command(), deadline)?;
            match read_slots(&reply, &link.address) {
                Some(ranges) if ranges.is_empty() => {
                    Err(outage(&link.address, "it knows of no slots"))
                }
                ranges => ranges.ok_or_else(|| refusal(&link.address, &reply)),
            }
        })?;
        let mut nodes = Self {
            dialer: Arc::clone(dialer),
            connect_timeout: timeout,
            owners: HashMap::default(),
            nodes: HashMap::new(),
            is_in_doubt: false,
            turn: 0,
        };
        nodes.adopt(ranges);
        let deadline = Instant::now() + timeout;
        for node in nodes.nodes.values_mut() {
            if let Err(error) = node.link(deadline)
                && error.is_rejection()
            {
                return Err(error);
            }
        }
        Ok(nodes)
    }

    pub(super) fn owner(&self, slot: Slot) -> Result<Arc<Address>, StoreError> {
        let owner = self.owners.get(&slot).cloned();
        owner.ok_or_else(|| {
            StoreError::outage("no node of the Redis Cluster serves one of its slots")
        })
    }

    pub(super) fn set_owner(&mut self, slot: Slot, owner: Arc<Address>) {
        self.owners.insert(slot, owner);
    }

    /// Sends each node its commands, and only then reads the replies.
    pub(super) fn exchange(
        &mut self,
        pipelines: &[(Arc<Address>, Vec<Cmd>)],
        deadline: Instant,
    ) -> Vec<Result<Vec<Value>, StoreError>> {
        let sent: Vec<_> = pipelines
            .iter()
            .map(|(address, commands)| {
                self.with_link(address, deadline, |link| link.send(commands, deadline))
            })
            .collect();
        let receive = |((address, commands), sent): (&(_, Vec<_>), Result<(), _>)| {
            sent?;
            self.with_link(address, deadline, |link| {
                commands.iter().map(|_| link.receive(deadline)).collect()
            })
        };
        pipelines.iter().zip(sent).map(receive).collect()
    }

    /// Fails only if no master can be reached.
    pub(super) fn keep_alive(&mut self, deadline: Instant) -> Result<(), StoreError> {
        let mut up = Vec::new();
        let mut failure = None;
        for (address, node) in &mut self.nodes {
            match node.link(Instant::now()) {
                Ok(_) => up.push((Arc::clone(address), vec![redis::cmd("PING")])),
                Err(error) => failure = Some(error),
            }
        }
        if up.is_empty() {
            return Err(failure.unwrap_or_else(StoreError::timed_out));
        }
        let wants_slots = self.is_in_doubt || failure.is_some() || self.owners.len() < SLOTS;
        self.turn = (self.turn + 1) % up.len();
        if wants_slots {
            up[self.turn].1 = vec![slots_command()];
        }
        let replies = self.exchange(&up, deadline);
        if let Ok([reply]) = replies[self.turn].as_deref()
            && let Some(ranges) = read_slots(reply, &up[self.turn].0)
            && !ranges.is_empty()
        {
            self.adopt(ranges);
        }
        self.dial_those_down();
        Ok(())
    }

    fn adopt(&mut self, ranges: Vec<SlotRange>) {
        let mut earlier = std::mem::take(&mut self.nodes);
        self.owners.clear();
        for (first, last, master) in ranges {
            let master = Arc::new(master);
            self.owners.extend(
                (first..=last)
                    .filter_map(Slot::new)
                    .map(|slot| (slot, Arc::clone(&master))),
            );
            self.nodes
                .entry(master)
                .or_insert_with_key(|master| earlier.remove(master).unwrap_or_default());
        }
        self.is_in_doubt = false;
        self.dial_those_down();
    }

    fn dial_those_down(&mut self) {
        for (address, node) in &mut self.nodes {
            if node.dialling.is_none() && !matches!(node.link, Some(Ok(_))) {
                let (dialer, address, timeout) = (
                    Arc::clone(&self.dialer),
                    Arc::clone(address),
                    self.connect_timeout,
                );
                match spawn(move || dialer.dial(&address, timeout)) {
                    Ok(dialling) => node.dialling = Some(dialling),
                    Err(error) => node.link = Some(Err(StoreError::no_thread(error))),
                }
            }
        }
    }

    fn with_link<T>(
        &mut self,
        address: &Arc<Address>,
        deadline: Instant,
        task: impl FnOnce(&mut Link) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if !self.nodes.contains_key(address) {
            self.nodes.insert(Arc::clone(address), Node::default());
            self.dial_those_down();
        }
        let node = self.nodes.entry(Arc::clone(address)).or_default();
        task(node.link(deadline)?).inspect_err(|error| node.link = Some(Err(error.clone())))
    }
}

impl Node {
    /// Waits until `deadline` for a node that is new, but not for one that has failed.
    fn link(&mut self, deadline: Instant) -> Result<&mut Link, StoreError> {
        if let Some(dialling) = &self.dialling {
            let patience = match self.link {
                None => deadline.saturating_duration_since(Instant::now()),
                Some(_) => Duration::ZERO,
            };
            match dialling.recv_timeout(patience) {
                Ok(link) => (self.link, self.dialling) = (Some(link), None),
                Err(RecvTimeoutError::Disconnected) => self.dialling = None,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        self.link
            .get_or_insert_with(|| Err(StoreError::timed_out()))
            .as_mut()
            .map_err(|error| error.clone())
    }
}

fn slots_command() -> Cmd {
    redis::cmd("CLUSTER").arg("SLOTS").take()
}

fn read_slots(reply: &Value, sender: &Address) -> Option<Vec<SlotRange>> {
    let mut ranges = Vec::new();
    for range in reply
        .as_sequence()
        .filter(|_| matches!(reply, Value::Array(_)))?
    {
        let [first, last, master, ..] = range.as_sequence()? else {
            return None;
        };
        let [host, port, ..] = master.as_sequence()? else {
            return None;
        };
        let number = |value| u16::from_redis_value_ref(value).ok();
        let host = Option::<String>::from_redis_value_ref(host)
            .ok()?
            .unwrap_or_default();
        let (first, last) = (number(first)?, number(last)?);
        ranges.extend(named_by(sender, &host, number(port)?).map(|master| (first, last, master)));
    }
    Some(ranges)
}

/// An empty host means the sender's own, and `?` one that it does not know.
pub(super) fn named_by(sender: &Address, host: &str, port: u16) -> Option<Address> {
    match (host, sender) {
        ("?", _) => None,
        ("", Address::Tcp(host, _)) => Some(Address::Tcp(host.clone(), port)),
        _ => Some(Address::Tcp(host.into(), port)),
    }
}
