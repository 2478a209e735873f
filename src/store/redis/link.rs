//! A connection to one server.

use std::error::Error as _;
use std::fmt;
use std::io::{self, Read, Write};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use redis::{Cmd, Parser, RedisError, ServerError, Value};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::socket::Socket;
use super::url::{Address, Login};
use crate::store::StoreError;
use crate::store::process::spawn;

/// How long to wait for a server to say why it hung up.
const LISTEN_TIME: Duration = Duration::from_secs(1);

/// What a link needs from its server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Master,
    ClusterNode,
    Sentinel,
}

/// Makes links to servers of one role.
pub(super) struct Dialer {
    pub(super) role: Role,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) login: Login,
    /// Commands that must succeed before a link is used.
    pub(super) greeting: Vec<Cmd>,
}

impl Dialer {
    pub(super) fn dial(&self, address: &Address, timeout: Duration) -> Result<Link, StoreError> {
        let mut link = self.open(address, timeout)?;
        let deadline = Instant::now() + timeout;
        match self.greet(&mut link, deadline) {
            // A server that refuses our certificate says why and hangs up, and our write can fail
            // before that is read. A link that only listens hears it.
            Err(error)
                if self.tls.is_some() && !error.is_rejection() && Instant::now() < deadline =>
            {
                let heard = self
                    .open(address, timeout)?
                    .receive(deadline.min(Instant::now() + LISTEN_TIME));
                Err(heard
                    .err()
                    .filter(StoreError::is_rejection)
                    .unwrap_or(error))
            }
            outcome => outcome.map(|()| link),
        }
    }

    /// Dials all the addresses at once, so that a dead one costs no time, and returns the first
    /// answer that `ask` gets.
    pub(super) fn ask_any<T: Send + 'static>(
        self: &Arc<Self>,
        addresses: &[Address],
        timeout: Duration,
        ask: impl Fn(Link, Instant) -> Result<T, StoreError> + Clone + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, outcomes) = mpsc::channel();
        for address in addresses {
            let (dialer, address, ask, sender) = (
                Arc::clone(self),
                address.clone(),
                ask.clone(),
                sender.clone(),
            );
            let try_one = move || ask(dialer.dial(&address, timeout)?, Instant::now() + timeout);
            spawn(move || sender.send(try_one()).is_ok()).map_err(StoreError::no_thread)?;
        }
        drop(sender);
        let mut failure = StoreError::timed_out();
        for outcome in outcomes {
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) if !failure.is_rejection() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn open(&self, address: &Address, timeout: Duration) -> Result<Link, StoreError> {
        let tls = match (&self.tls, address) {
            (Some(settings), Address::Tcp(host, _)) => {
                let name = ServerName::try_from(host.clone())
                    .map_err(|error| rejection(address, error))?;
                let session = ClientConnection::new(Arc::clone(settings), name);
                Some(Box::new(
                    session.map_err(|error| rejection(address, error))?,
                ))
            }
            _ => None,
        };
        Ok(Link {
            address: address.clone(),
            socket: Socket::connect(address, timeout)
                .map_err(|error| failure(address, &error.into()))?,
            tls,
            parser: Parser::new(),
        })
    }

    fn greet(&self, link: &mut Link, deadline: Instant) -> Result<(), StoreError> {
        let Login { username, password } = &self.login;
        let log_in = password
            .as_ref()
            .map(|password| redis::cmd("AUTH").arg(username).arg(password).take());
        link.send(log_in.iter().chain(&self.greeting), deadline)?;
        if log_in.is_some()
            && let Value::ServerError(error) = link.receive(deadline)?
        {
            // The server's own words can quote the command.
            return Err(if needs_new_settings(&error) {
                rejection(
                    &link.address,
                    format_args!("the user or password was not accepted ({})", error.code()),
                )
            } else {
                outage(
                    &link.address,
                    format_args!("it takes no new clients ({})", error.code()),
                )
            });
        }
        for _ in &self.greeting {
            let reply = link.receive(deadline)?;
            let Value::ServerError(error) = &reply else {
                continue;
            };
            match (error.code(), self.role) {
                ("CROSSSLOT" | "MOVED" | "ASK" | "CLUSTERDOWN", Role::ClusterNode) => {}
                ("CROSSSLOT" | "MOVED", _) => {
                    return Err(rejection(
                        &link.address,
                        "this is a Cluster node: use redis+cluster://",
                    ));
                }
                _ => return Err(refusal(&link.address, &reply)),
            }
        }
        Ok(())
    }
}

/// After an error from [`send`](Self::send) or [`receive`](Self::receive), it is of no more use.
pub(super) struct Link {
    pub(super) address: Address,
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
    parser: Parser,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

impl Link {
    pub(super) fn send<'a>(
        &mut self,
        commands: impl IntoIterator<Item = &'a Cmd>,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let mut bytes = Vec::new();
        commands
            .into_iter()
            .for_each(|command| command.write_packed_command(&mut bytes));
        self.with_stream(deadline, |stream, _| {
            stream.write_all(&bytes)?;
            Ok(stream.flush()?)
        })
    }

    /// The next reply, which may be a [`Value::ServerError`].
    pub(super) fn receive(&mut self, deadline: Instant) -> Result<Value, StoreError> {
        self.with_stream(deadline, |stream, parser| parser.parse_value(stream))
    }

    fn with_stream<T>(
        &mut self,
        deadline: Instant,
        task: impl FnOnce(&mut dyn Stream, &mut Parser) -> Result<T, RedisError>,
    ) -> Result<T, StoreError> {
        let (socket, parser) = (&mut self.socket, &mut self.parser);
        socket.deadline = deadline;
        let outcome = match &mut self.tls {
            Some(tls) => task(&mut rustls::Stream::new(&mut **tls, socket), parser),
            None => task(socket, parser),
        };
        outcome.map_err(|error| failure(&self.address, &error))
    }

    pub(super) fn ask(&mut self, command: &Cmd, deadline: Instant) -> Result<Value, StoreError> {
        self.send([command], deadline)?;
        self.receive(deadline)
    }
}

/// The error for a reply that is not the expected one.
pub(super) fn refusal(address: &Address, reply: &Value) -> StoreError {
    let Value::ServerError(error) = reply else {
        return outage(address, "its reply makes no sense");
    };
    let words = format!("{} {}", error.code(), error.details().unwrap_or_default());
    if needs_new_settings(error) {
        rejection(address, words)
    } else {
        outage(address, words)
    }
}

pub(super) fn rejection(address: &Address, cause: impl fmt::Display) -> StoreError {
    StoreError::rejection(format_args!("Redis at {address}: {cause}"))
}

pub(super) fn outage(address: &Address, cause: impl fmt::Display) -> StoreError {
    StoreError::outage(format_args!("Redis at {address}: {cause}"))
}

fn needs_new_settings(error: &ServerError) -> bool {
    let is_crowded = error
        .details()
        .is_some_and(|details| details.starts_with("max number of clients"));
    matches!(
        error.code(),
        "ERR" | "WRONGPASS" | "NOAUTH" | "NOPERM" | "DENIED"
    ) && !is_crowded
}

fn failure(address: &Address, error: &RedisError) -> StoreError {
    let source = error
        .source()
        .and_then(|source| source.downcast_ref::<Arc<dyn std::error::Error + Send + Sync>>());
    let cause = source.and_then(|source| source.downcast_ref::<io::Error>()?.get_ref());
    if cause.is_some_and(|cause| cause.is::<rustls::Error>()) {
        rejection(address, format_args!("TLS failed: {error}"))
    } else if error.is_timeout() {
        outage(address, "no answer within the timeout")
    } else if error.kind() == redis::ErrorKind::Parse {
        outage(address, "it does not speak the Redis protocol")
    } else {
        outage(address, error)
    }
}
