//! One server: a whole batch is one call of the script.

use std::sync::Arc;
use std::time::Instant;

use redis::Value;

use super::link::{Link, refusal};
use super::script::{By, Script, read_reply};
use crate::store::{Connection, Reply, Request, StoreError};

pub(super) struct Single {
    pub(super) link: Link,
    pub(super) script: Arc<Script>,
}

impl Connection for Single {
    fn apply(
        &mut self,
        requests: &[Request],
        deadline: Instant,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        let mut value = self
            .link
            .ask(&self.script.call(requests, By::Hash), deadline)?;
        if matches!(&value, Value::ServerError(error) if error.code() == "NOSCRIPT") {
            value = self
                .link
                .ask(&self.script.call(requests, By::Source), deadline)?;
        }
        // Any error ends the connection: after READONLY, say, the name may lead to a new master.
        let replies =
            read_reply(&value, requests).ok_or_else(|| refusal(&self.link.address, &value))?;
        Ok(replies.into_iter().map(Ok).collect())
    }

    fn keep_alive(&mut self, deadline: Instant) -> Result<(), StoreError> {
        self.link.ask(&redis::cmd("PING"), deadline).map(drop)
    }
}
