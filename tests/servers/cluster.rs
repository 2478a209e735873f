//! A Cluster of three masters.

use std::ops::Range;

use super::{Program, Server, addresses, wait_for_replication, wait_until};

/// A node that a busy machine holds up is not taken for dead.
const SETTINGS: &str = "cluster-enabled yes
cluster-node-timeout 60000
cluster-require-full-coverage no
cluster-replica-validity-factor 0
repl-diskless-sync-delay 0";

pub struct Cluster {
    program: Program,
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// The slots that each master starts with.
    pub const SLOTS: [Range<u16>; 3] = [0..5461, 5461..10923, 10923..16384];

    pub fn start(program: Program) -> Self {
        let mut cluster = Self {
            program,
            nodes: Vec::new(),
        };
        for (slots, epoch) in Self::SLOTS.into_iter().zip(1..) {
            let node = Server::start_with(program, SETTINGS);
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            node.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
            cluster.join(node);
        }
        cluster.wait_until_up();
        cluster
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", addresses(&self.nodes))
    }

    /// Adds a master without slots, and returns its index.
    pub fn add_node(&mut self) -> usize {
        self.join(Server::start_with(self.program, SETTINGS));
        let index = self.nodes.len() - 1;
        (0..=index).for_each(|node| self.wait_for("CLUSTER NODES", &self.id(node)));
        self.wait_until_up();
        index
    }

    /// Adds a replica as the last node.
    pub fn add_replica(&mut self, master: usize) {
        self.add_node();
        let (replica, master) = (self.nodes.last().unwrap(), self.id(master));
        wait_until("the replica knows its master", || {
            replica
                .try_query::<()>(&format!("CLUSTER REPLICATE {master}"))
                .is_ok()
        });
        wait_for_replication(replica);
        self.wait_for("CLUSTER NODES", &format!("slave {master}"));
    }

    /// Has the other nodes give up on one that is stopped, so that its replica takes over.
    pub fn give_up_on(&self, stopped: usize) {
        for other in (0..self.nodes.len()).filter(|&node| node != stopped) {
            self.nodes[other].run("CONFIG SET cluster-node-timeout 2000");
        }
    }

    pub fn wait_until_up(&self) {
        self.wait_for("CLUSTER INFO", "cluster_slots_ok:16384");
        self.wait_for("CLUSTER INFO", "cluster_state:ok");
    }

    /// Moves a slot's keys to another master, but leaves the slot half way: clients get `ASK`.
    pub fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.run(&format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            self.id(from)
        ));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        for key in source.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1000")) {
            source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", target.port));
        }
    }

    pub fn end_migration(&self, slot: u16, from: usize, to: usize) {
        for node in [to, from] {
            self.nodes[node].run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].query("CLUSTER MYID")
    }

    fn join(&mut self, node: Server) {
        for other in &self.nodes {
            node.run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port));
        }
        self.nodes.push(node);
    }

    fn wait_for(&self, command: &str, text: &str) {
        wait_until(text, || {
            self.nodes
                .iter()
                .all(|node| node.query::<String>(command).contains(text))
        });
    }
}
