//! The fields of a policy that say how its store is opened.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::mistake::{Mistake, Place};
use super::{Config, Options, default_table, invalid};
use crate::limiter::builder::Place as Store;
use crate::options::check_capacity;
use crate::{Access, Clock, DEFAULT_CAPACITY, Error, Limit, Limiter, OnStoreError, WhenFull};

#[derive(Clone, PartialEq)]
pub(super) struct Settings {
    pub store: Option<String>,
    local_store: Option<PathBuf>,
    pub name: String,
    group: Option<String>,
    capacity: Option<u64>,
    when_full: WhenFull,
    idle_timeout: Option<Duration>,
    clock: Clock,
    timeout: Option<Duration>,
    on_store_error: OnStoreError,
    /// The policy file, if the table in `store` or `local_store` is the default one for it.
    default_table_for: Option<PathBuf>,
}

impl Settings {
    pub fn from_config(config: &Config) -> Result<Self, Mistake> {
        if let Some(store) = &config.store {
            check_store(store)?;
        }
        config
            .capacity
            .map(check_capacity)
            .transpose()
            .map_err(|error| Place::top("capacity").mistake(error))?;
        Ok(Self {
            store: config.store.as_deref().map(|store| store.trim().into()),
            local_store: config.local_store.as_deref().map(PathBuf::from),
            name: config.name.clone().unwrap_or_default(),
            group: config.group.clone(),
            capacity: config.capacity,
            when_full: choice("when_full", &config.when_full)?,
            idle_timeout: duration("idle_timeout", &config.idle_timeout)?,
            clock: choice("clock", &config.clock)?,
            timeout: duration("timeout", &config.timeout)?,
            on_store_error: choice("on_store_error", &config.on_store_error)?,
            default_table_for: None,
        })
    }

    /// Applies the overrides, and settles which store is meant. Nothing is opened.
    pub fn resolve(&self, options: &Options, file: Option<&Path>) -> Result<Self, Error> {
        let mut settings = self.clone();
        settings.clock = options.clock.unwrap_or(self.clock);
        settings.capacity = options.capacity.or(self.capacity);
        settings.when_full = options.when_full.unwrap_or(self.when_full);
        settings.timeout = options.timeout.or(self.timeout);
        // A test must not reach the live store by accident.
        let is_test = settings.clock == Clock::Manual || options.enabled == Some(false);
        if let Some(store) = options.store.clone().or(is_test.then(|| "memory".into())) {
            return Ok(Self {
                store: Some(store),
                local_store: None,
                ..settings
            });
        }
        match (file, &self.store) {
            (Some(file), _) => settings.locate_beside(file),
            (None, Some(_)) => Ok(settings),
            (None, None) => Err(invalid(
                "a policy that is not loaded from a file must name its `store`: \"memory\" for this \
                 process alone, a file's path for every process on the host, or a Redis URL",
            )),
        }
    }

    /// Relative paths start at the policy, so that every process means the same file by them.
    fn locate_beside(mut self, file: &Path) -> Result<Self, Error> {
        let beside = |path: &Path| file.with_file_name("").join(path);
        let default_table =
            || default_table::path_for(file, self.capacity.unwrap_or(DEFAULT_CAPACITY));
        let text = |path: PathBuf| {
            path.into_os_string()
                .into_string()
                .map_err(|path| invalid(format!("the path {path:?} is not UTF-8")))
        };
        let store = self.store.clone();
        match (
            store
                .as_deref()
                .map(|store| Store::of(Path::new(store)))
                .transpose()?,
            &self.local_store,
        ) {
            (Some(Store::Memory), _) => {}
            (Some(Store::File(path)), _) => self.store = Some(text(beside(path))?),
            (Some(Store::Url(_)), Some(path)) => self.local_store = Some(beside(path)),
            (Some(Store::Url(_)), None) => {
                self.local_store = Some(default_table());
                self.default_table_for = Some(file.into());
            }
            (None, _) => {
                self.store = Some(text(default_table())?);
                self.local_store = None;
                self.default_table_for = Some(file.into());
            }
        }
        Ok(self)
    }

    pub fn open(&self, access: Access) -> Result<Limiter, Error> {
        let store = self.store.as_deref().unwrap_or_default();
        let table = self.local_store.as_deref().unwrap_or(Path::new(store));
        if let Some(policy) = &self.default_table_for {
            default_table::prepare(table, policy, access)?;
        }
        // Every operation brings its own limit, so the limiter's is never used.
        let mut builder = Limiter::builder(Limit::from_rate("1/s".parse()?)?)
            .store(store)
            .access(access)
            .name(&self.name)
            .when_full(self.when_full)
            .clock(self.clock)
            .on_store_error(self.on_store_error);
        // Redis can be looked at from a host where no process has used the policy.
        if let Some(path) = self
            .local_store
            .as_ref()
            .filter(|path| access == Access::Create || path.exists())
        {
            builder = builder.local_store(path);
        }
        if let Some(group) = &self.group {
            builder = builder.group(group);
        }
        if let Some(capacity) = self.capacity {
            builder = builder.capacity(capacity);
        }
        if let Some(idle_timeout) = self.idle_timeout {
            builder = builder.idle_timeout(idle_timeout);
        }
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        builder.build()
    }

    /// Whether each process has buckets of its own.
    pub fn is_private(&self) -> bool {
        self.store
            .as_deref()
            .is_some_and(|store| matches!(Store::of(Path::new(store)), Ok(Store::Memory)))
    }

    /// The first field in which `other` differs.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let fields = [
            ("capacity", self.capacity == other.capacity),
            ("clock", self.clock == other.clock),
            ("store", self.store == other.store),
            ("local_store", self.local_store == other.local_store),
            ("name", self.name == other.name),
            ("group", self.group == other.group),
            ("when_full", self.when_full == other.when_full),
            ("idle_timeout", self.idle_timeout == other.idle_timeout),
            ("timeout", self.timeout == other.timeout),
            (
                "on_store_error",
                self.on_store_error == other.on_store_error,
            ),
        ];
        fields
            .into_iter()
            .find(|&(_, is_equal)| !is_equal)
            .map(|(field, _)| field)
    }
}

/// Leaves out the store, whose URL may hold a password.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

fn choice<T: FromStr<Err = Error> + Default>(
    field: &str,
    text: &Option<String>,
) -> Result<T, Mistake> {
    let choice = text.as_deref().map(str::parse).transpose();
    choice
        .map(Option::unwrap_or_default)
        .map_err(|error| Place::top(field).mistake(error))
}

fn check_store(store: &str) -> Result<(), Mistake> {
    match Store::of(Path::new(store)) {
        // The text is not quoted, since it may hold a password.
        Ok(Store::Url(url)) if !url.contains("://") => Err(Place::top("store").mistake(
            "it looks like a URL but has no scheme; start it with redis://, or a path with ./",
        )),
        Ok(_) => Ok(()),
        Err(error) => Err(Place::top("store").mistake(error)),
    }
}

fn duration(field: &str, text: &Option<String>) -> Result<Option<Duration>, Mistake> {
    let parse = |text: &str| {
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let seconds = match unit {
            "ms" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
    };
    let unreadable = |text| {
        Place::top(field).mistake(format!(
            "{text:?} is not a time such as \"100ms\", \"2s\" or \"10min\""
        ))
    };
    text.as_deref()
        .map(|text| parse(text).ok_or_else(|| unreadable(text)))
        .transpose()
}
