//! Store URLs. No error quotes one, since any part of a mistyped URL may be a password.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const MAX_PREFIX_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Topology {
    Single,
    Cluster,
    Sentinel { master: String },
}

#[derive(Default)]
pub(super) struct Login {
    pub(super) username: Option<Vec<u8>>,
    pub(super) password: Option<Vec<u8>>,
}

#[derive(Default, PartialEq)]
pub(super) struct TlsFiles {
    pub(super) ca: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
}

pub(super) struct Url {
    pub(super) topology: Topology,
    /// The server, some of the Cluster's nodes, or the sentinels. Never empty.
    pub(super) addresses: Vec<Address>,
    pub(super) login: Login,
    pub(super) sentinel_login: Login,
    pub(super) database: u32,
    pub(super) prefix: String,
    pub(super) tls: Option<TlsFiles>,
}

impl Url {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").ok_or("it has no scheme")?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, mode) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match (protocol, mode) {
            ("redis" | "valkey", "" | "cluster" | "sentinel" | "unix") => None,
            ("rediss" | "valkeys", "" | "cluster" | "sentinel") => Some(TlsFiles::default()),
            _ => {
                return Err(
                    "the scheme must be redis, redis+cluster or redis+sentinel, one of \
                            those with rediss for TLS, or redis+unix"
                        .into(),
                );
            }
        };

        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if rest.contains(['@', '#']) {
            return Err(
                "write / ? # and @ in a password, path or option as %2F %3F %23 and %40".into(),
            );
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password) = user.split_once(':').unwrap_or((user, ""));

        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        let (topology, addresses) = match mode {
            "cluster" => (Topology::Cluster, addresses(hosts, REDIS_PORT)?),
            "sentinel" => {
                let master = segments
                    .next()
                    .ok_or("the master's name must follow the sentinels, as in /mymaster")?;
                (
                    Topology::Sentinel {
                        master: decode_text(master)?,
                    },
                    addresses(hosts, SENTINEL_PORT)?,
                )
            }
            "unix" if hosts.is_empty() && segments.by_ref().count() > 0 => (
                Topology::Single,
                vec![Address::Unix(decode_text(path)?.into())],
            ),
            "unix" => {
                return Err(
                    "a socket is named by its full path, as in redis+unix:///run/redis.sock".into(),
                );
            }
            _ if hosts.contains(',') => {
                return Err("several hosts need redis+cluster or redis+sentinel".into());
            }
            _ => (Topology::Single, addresses(hosts, REDIS_PORT)?),
        };
        let database = segments.next().map_or(Ok(0), database)?;
        if segments.next().is_some() {
            return Err("nothing but options may follow the database number".into());
        }

        let mut url = Self {
            topology,
            addresses,
            login: Login {
                username: decode(username),
                password: decode(password),
            },
            sentinel_login: Login::default(),
            database,
            prefix: "spile:".into(),
            tls,
        };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option
                .split_once('=')
                .ok_or("an option is written name=value")?;
            url.set(&name.to_ascii_lowercase(), value)?;
        }
        url.check()?;
        Ok(url)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let has_sentinels = matches!(self.topology, Topology::Sentinel { .. });
        match (name, &mut self.tls) {
            ("prefix", _) => self.prefix = decode_text(value)?,
            ("db", _) => self.database = database(value)?,
            ("ca_file", Some(tls)) => tls.ca = Some(decode_text(value)?),
            ("cert_file", Some(tls)) => tls.certificate = Some(decode_text(value)?),
            ("key_file", Some(tls)) => tls.key = Some(decode_text(value)?),
            ("ca_file" | "cert_file" | "key_file", None) => {
                return Err(format!("{name} needs TLS: write rediss for redis"));
            }
            ("sentinel_username", _) if has_sentinels => {
                self.sentinel_login.username = decode(value)
            }
            ("sentinel_password", _) if has_sentinels => {
                self.sentinel_login.password = decode(value)
            }
            _ => {
                return Err(
                    "it has an unknown option; there are prefix, db, ca_file, cert_file, \
                            key_file, and with sentinels sentinel_username and sentinel_password"
                        .into(),
                );
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        if self.login.username.is_some() && self.login.password.is_none() {
            return Err(
                "a user needs a password: write user:password@, or :password@ for the default user"
                    .into(),
            );
        }
        if self.sentinel_login.username.is_some() && self.sentinel_login.password.is_none() {
            return Err("sentinel_username needs sentinel_password".into());
        }
        if self
            .tls
            .as_ref()
            .is_some_and(|tls| tls.certificate.is_some() != tls.key.is_some())
        {
            return Err("cert_file and key_file go together".into());
        }
        if self.topology == Topology::Cluster && self.database != 0 {
            return Err("a Cluster has only database 0".into());
        }
        if self.prefix.len() > MAX_PREFIX_BYTES {
            return Err(format!(
                "the prefix is longer than {MAX_PREFIX_BYTES} bytes"
            ));
        }
        Ok(())
    }
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>, String> {
    hosts
        .split(',')
        .map(|host| address(host.trim(), default_port))
        .collect()
}

fn address(text: &str, default_port: u16) -> Result<Address, String> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().unwrap_or(0)),
        _ => (text, default_port),
    };
    let in_brackets = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'));
    let is_valid = match in_brackets {
        Some(host) => host.parse::<Ipv6Addr>().is_ok(),
        None => {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        }
    };
    if !is_valid {
        return Err(
            "a host must be a name, an IPv4 address, or an IPv6 address in brackets".into(),
        );
    }
    if port == 0 {
        return Err("a port must be a number from 1 to 65535".into());
    }
    Ok(Address::Tcp(in_brackets.unwrap_or(host).into(), port))
}

fn database(text: &str) -> Result<u32, String> {
    text.parse()
        .map_err(|_| "the database must be a number".into())
}

fn decode(text: &str) -> Option<Vec<u8>> {
    (!text.is_empty()).then(|| percent_decode_str(text).collect())
}

fn decode_text(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(String::from)
        .map_err(|_| "a name, path or option is not UTF-8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(url: &Url) -> Vec<String> {
        url.addresses.iter().map(Address::to_string).collect()
    }

    #[test]
    fn reads_every_part() {
        let url =
            Url::parse(" ValkeyS://ann:p%2Fa@s:s+@[::1]/3/?Prefix=a%26b+&ca_file=/ca.pem\r\n")
                .unwrap();
        assert_eq!(hosts(&url), ["[::1]:6379"]);
        assert_eq!(url.login.username.unwrap(), b"ann");
        assert_eq!(url.login.password.unwrap(), b"p/a@s:s+");
        assert_eq!((url.database, url.prefix.as_str()), (3, "a&b+"));
        assert_eq!(url.tls.unwrap().ca.unwrap(), "/ca.pem");
    }

    #[test]
    fn reads_each_topology() {
        let url = Url::parse("redis+cluster://a, b:7000").unwrap();
        assert_eq!(hosts(&url), ["a:6379", "b:7000"]);
        assert_eq!(url.topology, Topology::Cluster);

        let url = Url::parse("redis+sentinel://a,[::1]:1/main/2?sentinel_password=s").unwrap();
        assert_eq!(hosts(&url), ["a:26379", "[::1]:1"]);
        assert_eq!(
            url.topology,
            Topology::Sentinel {
                master: "main".into()
            }
        );
        assert_eq!(
            (url.database, url.sentinel_login.password.unwrap()),
            (2, b"s".to_vec())
        );

        let url = Url::parse("redis+unix://:pw@/run/redis.sock?db=1").unwrap();
        assert_eq!(
            (hosts(&url), url.database),
            (vec!["/run/redis.sock".into()], 1)
        );
    }
}
