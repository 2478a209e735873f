//! Opening a policy.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::loaded::Loaded;
use super::warnings::Warnings;
use super::watch::{Stamp, Watch};
use super::{Policy, Rules, invalid};
use crate::{Access, Clock, Error, WhenFull};

/// How to open a policy. What is set here overrides what the policy says, after a reload too.
#[derive(Clone, Default)]
pub struct Options {
    /// Another store.
    pub store: Option<String>,
    /// `false` lets every request pass, and implies the `memory` store unless `store` is given.
    pub enabled: Option<bool>,
    /// A manual clock implies the `memory` store unless `store` is given.
    pub clock: Option<Clock>,
    /// Another capacity.
    pub capacity: Option<u64>,
    /// Another answer to a full table.
    pub when_full: Option<WhenFull>,
    /// Another deadline for Redis.
    pub timeout: Option<Duration>,
    /// What opening may do to a table file.
    pub access: Access,
    /// Pick up changes to the policy's file within two seconds.
    pub watch: bool,
}

impl Options {
    /// Reads a policy file and opens its store.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Policy, Error> {
        self.load_after(path.as_ref(), None)
    }

    /// Opens the store for rules that came from no file. They or the options must name it.
    pub fn open(&self, rules: Rules) -> Result<Policy, Error> {
        self.open_after(rules, None)
    }

    /// [`load`](Self::load), for a host that makes a new policy when it reloads. Spent tokens carry
    /// over from `previous` if the store is the same, and it is not opened again unless its
    /// settings changed.
    pub fn load_after(&self, path: &Path, previous: Option<&Policy>) -> Result<Policy, Error> {
        let stamp = Stamp::of(path);
        let rules = Rules::load(path)?;
        let unreachable = |error| invalid(format!("{}: {error}", path.display()));
        let file = PolicyFile {
            identity: identity(path).map_err(unreachable)?,
            path: path::absolute(path).map_err(unreachable)?,
        };
        let policy = self.assemble(rules, Some(file), previous)?;
        Ok(Policy {
            watch: self.watch.then(|| Watch::new(stamp)),
            ..policy
        })
    }

    /// [`open`](Self::open), taking over from `previous` as [`load_after`](Self::load_after) does.
    pub fn open_after(&self, rules: Rules, previous: Option<&Policy>) -> Result<Policy, Error> {
        if self.watch {
            return Err(invalid(
                "only a policy that is loaded from a file can be watched",
            ));
        }
        self.assemble(rules, None, previous)
    }

    fn assemble(
        &self,
        mut rules: Rules,
        file: Option<PolicyFile>,
        previous: Option<&Policy>,
    ) -> Result<Policy, Error> {
        rules.enabled = self.enabled.unwrap_or(rules.enabled);
        let settings = rules
            .settings
            .resolve(self, file.as_ref().map(|file| &*file.identity))?;
        let previous = previous.filter(|previous| previous.settings.store == settings.store);
        let limiter = match previous {
            Some(previous) if previous.settings.difference(&settings).is_none() => {
                Arc::clone(&previous.limiter)
            }
            _ => Arc::new(settings.open(self.access)?),
        };
        let previous = previous.map(|previous| previous.loaded.load_full());
        Ok(Policy {
            loaded: ArcSwap::from_pointee(Loaded::new(
                rules,
                &limiter,
                self.access,
                previous.as_deref(),
            )),
            limiter,
            settings,
            options: self.clone(),
            file,
            watch: None,
            warnings: Warnings::default(),
        })
    }
}

#[derive(Debug)]
pub(super) struct PolicyFile {
    /// What a reload reads. Its links are followed afresh each time.
    pub path: PathBuf,
    /// What the default table and relative paths go by.
    pub identity: PathBuf,
}

/// The same however the folder was reached. A link to the file itself is not followed, because
/// deployments point such a link at a new copy for each version.
fn identity(path: &Path) -> std::io::Result<PathBuf> {
    let folder = path::absolute(path)?.with_file_name("").canonicalize()?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}
