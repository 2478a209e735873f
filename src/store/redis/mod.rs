//! Redis and Valkey as a store.
//!
//! The client crate supplies the protocol and the hash slots. Its Cluster and Sentinel clients are
//! not used: they send a command again after a lost connection, which would charge twice. Nor are
//! its sockets, which have no deadline for a whole reply, and take a global lock for TLS that a
//! forked child can inherit while it is held.

mod cluster;
mod link;
mod nodes;
mod script;
mod sentinel;
mod single;
mod socket;
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use self::link::{Dialer, Role};
use self::script::Script;
use self::url::{Address, Topology, Url};
use super::{Connection, Store, StoreError};
use crate::{Error, ErrorKind};

pub(crate) struct Redis {
    layout: Layout,
    dialer: Arc<Dialer>,
    script: Arc<Script>,
}

enum Layout {
    Single(Address),
    Cluster(Vec<Address>),
    Sentinel(Arc<sentinel::Sentinels>),
}

impl Redis {
    pub(crate) fn new(url: &str) -> Result<Self, Error> {
        let bad_url = |cause| {
            Error::new(
                ErrorKind::Option,
                format!("the store's URL is unusable: {cause}"),
            )
        };
        let mut url = Url::parse(url).map_err(bad_url)?;
        let tls = url
            .tls
            .as_ref()
            .map(tls::read_settings)
            .transpose()
            .map_err(bad_url)?;
        let script = Script::new(url.prefix);

        let mut greeting = script.rehearsal();
        if url.database != 0 {
            greeting.insert(0, redis::cmd("SELECT").arg(url.database).take());
        }
        let (role, layout) = match url.topology {
            Topology::Single => (Role::Master, Layout::Single(url.addresses.remove(0))),
            Topology::Cluster => (Role::ClusterNode, Layout::Cluster(url.addresses)),
            Topology::Sentinel { master } => {
                let sentinels = sentinel::Sentinels::new(
                    url.addresses,
                    master,
                    url.sentinel_login,
                    tls.clone(),
                );
                (Role::Master, Layout::Sentinel(Arc::new(sentinels)))
            }
        };
        let dialer = Dialer {
            role,
            tls,
            login: url.login,
            greeting,
        };
        Ok(Self {
            layout,
            dialer: Arc::new(dialer),
            script: Arc::new(script),
        })
    }
}

impl Store for Redis {
    fn connect(&self, timeout: Duration) -> Result<Box<dyn Connection>, StoreError> {
        let script = Arc::clone(&self.script);
        let single = |address| {
            let link = self.dialer.dial(address, timeout)?;
            Ok(single::Single {
                link,
                script: Arc::clone(&script),
            })
        };
        Ok(match &self.layout {
            Layout::Single(address) => Box::new(single(address)?),
            Layout::Cluster(seeds) => {
                let nodes = nodes::Nodes::discover(&self.dialer, seeds, timeout)?;
                Box::new(cluster::Cluster { nodes, script })
            }
            Layout::Sentinel(sentinels) => {
                let (_, master) = sentinels.find_master(timeout)?;
                Box::new(sentinel::Watched::new(single(&master)?, sentinels, timeout))
            }
        })
    }
}
