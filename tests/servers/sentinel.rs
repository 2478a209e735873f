//! A master and its replica, watched by three sentinels.

use std::collections::HashMap;

use super::{Program, Server, addresses, wait_for_replication, wait_until};

pub struct SentinelSet {
    pub master: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl SentinelSet {
    pub fn start(program: Program) -> Self {
        let master = Server::start_with(program, "repl-diskless-sync-delay 0");
        let replica = Server::start_with(program, &format!("replicaof 127.0.0.1 {}", master.port));
        wait_for_replication(&replica);
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 2
            sentinel down-after-milliseconds main 2000
            sentinel failover-timeout main 4000",
            master.port
        );
        let sentinels: Vec<_> = (0..3)
            .map(|_| Server::start_with(program, &settings))
            .collect();
        for sentinel in &sentinels {
            wait_until("the sentinel knows its peers", || {
                let known: HashMap<String, String> = sentinel.query("SENTINEL MASTER main");
                known["num-other-sentinels"] == "2" && known["num-slaves"] == "1"
            });
        }
        Self {
            master,
            replica,
            sentinels,
        }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", addresses(&self.sentinels))
    }

    pub fn wait_for_promotion(&self) {
        wait_until("the sentinels name the replica", || {
            self.sentinels.iter().all(|sentinel| {
                let (_, port): (String, u16) =
                    sentinel.query("SENTINEL GET-MASTER-ADDR-BY-NAME main");
                port == self.replica.port
            })
        });
    }
}
