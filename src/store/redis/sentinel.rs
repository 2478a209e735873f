//! A master that sentinels name.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use redis::{FromRedisValue, Value};
use rustls::ClientConfig;

use super::link::{Dialer, Link, Role, outage, refusal, rejection};
use super::single::Single;
use super::url::{Address, Login};
use crate::store::process::spawn;
use crate::store::{Connection, Reply, Request, StoreError};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Sentinels {
    addresses: Vec<Address>,
    master_name: String,
    dialer: Arc<Dialer>,
}

impl Sentinels {
    pub(super) fn new(
        addresses: Vec<Address>,
        master_name: String,
        login: Login,
        tls: Option<Arc<ClientConfig>>,
    ) -> Self {
        let dialer = Dialer {
            role: Role::Sentinel,
            tls,
            login,
            greeting: vec![redis::cmd("PING")],
        };
        Self {
            addresses,
            master_name,
            dialer: Arc::new(dialer),
        }
    }

    /// The master's address, and the link to the sentinel that gave it.
    pub(super) fn find_master(
        self: &Arc<Self>,
        timeout: Duration,
    ) -> Result<(Link, Address), StoreError> {
        let sentinels = Arc::clone(self);
        self.dialer
            .ask_any(&self.addresses, timeout, move |mut link, deadline| {
                sentinels
                    .ask(&mut link, deadline)
                    .map(|master| (link, master))
            })
    }

    fn ask(&self, link: &mut Link, deadline: Instant) -> Result<Address, StoreError> {
        let question = redis::cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(&self.master_name)
            .take();
        match link.ask(&question, deadline)? {
            Value::Nil => Err(rejection(
                &link.address,
                format_args!("it knows no master named {:?}", self.master_name),
            )),
            value => match FromRedisValue::from_redis_value_ref(&value) {
                Ok((host, port)) => Ok(Address::Tcp(host, port)),
                Err(_) => Err(refusal(&link.address, &value)),
            },
        }
    }

    /// Returns when the master is no longer `master`, or when `stop` is hung up.
    fn watch(self: &Arc<Self>, master: &Address, timeout: Duration, stop: &Receiver<()>) {
        let mut sentinel = None;
        loop {
            let answer = match sentinel.take() {
                Some(mut link) => self
                    .ask(&mut link, Instant::now() + timeout)
                    .map(|named| (link, named)),
                None => self.find_master(timeout),
            };
            match answer {
                Ok((_, named)) if named != *master => return,
                Ok((link, _)) => sentinel = Some(link),
                Err(_) => {}
            }
            if stop.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }
}

/// A connection that ends when the sentinels name another master. The old one can go on taking
/// writes for many seconds after that, and they would all be lost.
pub(super) struct Watched {
    master: Single,
    sentinels: Arc<Sentinels>,
    timeout: Duration,
    /// Stops the watcher when dropped, and hears when it returns. A connection that is only made
    /// to try the settings never starts one.
    watcher: Option<(Sender<()>, Receiver<()>)>,
}

impl Watched {
    pub(super) fn new(master: Single, sentinels: &Arc<Sentinels>, timeout: Duration) -> Self {
        Self {
            master,
            sentinels: Arc::clone(sentinels),
            timeout,
            watcher: None,
        }
    }

    fn current_master(&mut self) -> Result<&mut Single, StoreError> {
        match &self.watcher {
            Some((_, returned)) if returned.try_recv().is_ok() => {
                return Err(outage(
                    &self.master.link.address,
                    "the sentinels have named a new master",
                ));
            }
            Some(_) => {}
            None => {
                let (stop, stopped) = mpsc::channel();
                let (sentinels, timeout) = (Arc::clone(&self.sentinels), self.timeout);
                let master = self.master.link.address.clone();
                let returned = spawn(move || sentinels.watch(&master, timeout, &stopped));
                self.watcher = Some((stop, returned.map_err(StoreError::no_thread)?));
            }
        }
        Ok(&mut self.master)
    }
}

impl Connection for Watched {
    fn apply(
        &mut self,
        requests: &[Request],
        deadline: Instant,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        self.current_master()?.apply(requests, deadline)
    }

    fn keep_alive(&mut self, deadline: Instant) -> Result<(), StoreError> {
        self.current_master()?.keep_alive(deadline)
    }
}
