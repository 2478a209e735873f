//! Real Redis and Valkey servers on loopback, each in a temporary folder and stopped when dropped.

// Each test program uses a part of this module.
#![allow(dead_code)]

mod certificates;
mod cluster;
mod sentinel;

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

#[allow(unused_imports)]
pub use {certificates::Certificates, cluster::Cluster, sentinel::SentinelSet};

/// Long enough for anything on a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `condition`, and fails the test if it never holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Program {
    /// The system's `redis-server`.
    Redis,
    OldestRedis,
    Valkey,
}

impl Program {
    pub const ALL: [Self; 3] = [Self::Redis, Self::OldestRedis, Self::Valkey];

    fn path(self) -> PathBuf {
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/servers");
        match self {
            Self::Redis => "redis-server".into(),
            Self::OldestRedis => installed.join("redis-6.2/bin/redis-server"),
            Self::Valkey => installed.join("valkey/bin/valkey-server"),
        }
    }
}

pub struct Server {
    program: Program,
    pub port: u16,
    folder: TempDir,
    process: Child,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(Program::Redis, "")
    }

    /// `{port}` in the settings stands for the server's port.
    pub fn start_with(program: Program, settings: &str) -> Self {
        let mut log = String::new();
        // Another process can take a free port before the server does.
        for _ in 0..5 {
            // Nodes and sentinels sync their settings, and answer nobody while a busy disk does that.
            let (port, folder) = (free_port(), TempDir::new_in("/dev/shm").unwrap());
            let settings = format!(
                "bind 127.0.0.1\nport {{port}}\nunixsocket {}\nlogfile log\nsave \"\"\n{settings}\n",
                folder.path().join("socket").display()
            );
            let settings = settings.replace("{port}", &port.to_string());
            fs::write(folder.path().join("settings"), settings).unwrap();
            let process = spawn(program, folder.path());
            let mut server = Self {
                program,
                port,
                folder,
                process,
            };
            if server.comes_up() {
                return server;
            }
            log = fs::read_to_string(server.folder.path().join("log")).unwrap_or_default();
        }
        panic!("{program:?} did not start:\n{log}");
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Runs a command, given as words, as the default user.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_query(command).unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.query(command)
    }

    pub fn try_query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let client = redis::Client::open(format!("unix://{}", self.socket().display()))?;
        let words: Vec<_> = command.split_whitespace().collect();
        redis::Cmd::new()
            .arg(words)
            .query(&mut client.get_connection_with_timeout(PATIENCE)?)
    }

    /// How often the server has run `command`.
    pub fn calls(&self, command: &str) -> u64 {
        let stats: String = self.query("INFO commandstats");
        stats
            .split_once(&format!("cmdstat_{command}:calls="))
            .map_or(0, |(_, rest)| {
                rest.split(',').next().unwrap().parse().unwrap()
            })
    }

    /// Freezes the server: its connections stay open, and nothing is answered.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        let stat = format!("/proc/{}/stat", self.process.id());
        wait_until("the server stops", || {
            fs::read_to_string(&stat).unwrap().contains(") T ")
        });
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Starts the server again on the same port, with no data.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.program, self.folder.path());
        assert!(self.comes_up(), "the server did not start again");
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    fn comes_up(&mut self) -> bool {
        let mut exited = false;
        wait_until("the server answers", || {
            exited = self.process.try_wait().unwrap().is_some();
            exited
                || !self
                    .try_query::<()>("PING")
                    .is_err_and(|error| error.is_io_error())
        });
        !exited
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(program: Program, folder: &Path) -> Child {
    let settings = folder.join("settings");
    let mut command = Command::new(program.path());
    command
        .arg(&settings)
        .current_dir(folder)
        .stdout(Stdio::null());
    if fs::read_to_string(settings)
        .unwrap()
        .contains("sentinel monitor")
    {
        command.arg("--sentinel");
    }
    let die_with_the_test = || {
        // SAFETY: the call takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        Ok(())
    };
    // SAFETY: the closure makes one system call and nothing else.
    unsafe { command.pre_exec(die_with_the_test) };
    command.spawn().unwrap_or_else(|error| {
        panic!(
            "cannot run {}: {error}; try `make packages servers`",
            program.path().display()
        )
    })
}

/// A Cluster node also listens 10,000 ports higher. Both are below the kernel's range for outgoing
/// connections, which could otherwise take the port of a server that is restarting.
fn free_port() -> u16 {
    // A killed server's port looks free, but its test counts on it.
    static GIVEN_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(12_000..22_000))
        .filter(|&port| GIVEN_OUT.lock().unwrap().insert(port))
        .find(|&port| is_free(port) && is_free(port + 10_000))
        .unwrap()
}

fn addresses(servers: &[Server]) -> String {
    servers
        .iter()
        .map(Server::address)
        .collect::<Vec<_>>()
        .join(",")
}

fn wait_for_replication(replica: &Server) {
    wait_until("the replica is in step", || {
        replica
            .query::<String>("INFO replication")
            .contains("master_link_status:up")
    });
}
