//! Changing a policy while requests run.
//!
//! A new version is built on the side and swapped in. There is no lock, so that a process may fork
//! at any moment: of two changes that race, the loser starts again.

use std::sync::Arc;

use super::loaded::Loaded;
use super::settings::Settings;
use super::watch::{Stamp, Watch};
use super::{Policy, Rule, Rules, Scope, Source, invalid};
use crate::Error;

/// Something that a host cannot do, and that its policy must therefore not ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// It has not been told where to get the user.
    NoUser = 1,
    /// Its store says only yes or no, to one limit of cost 1 at a time.
    SingleLimits = 2,
    /// It runs as several processes, each of which would get a limit of its own from `memory`.
    SharedStore = 4,
}

impl Policy {
    /// Reads the policy's file again. Buckets survive, and on an error the old policy stays.
    pub fn reload(&self) -> Result<(), Error> {
        let file = self
            .file
            .as_ref()
            .ok_or_else(|| invalid("this policy was not loaded from a file"))?;
        self.update(|| Rules::load(&file.path))
    }

    /// Puts other rules in force, as a reload does. `rules` is called again if another change
    /// lands meanwhile.
    pub fn update(&self, rules: impl Fn() -> Result<Rules, Error>) -> Result<(), Error> {
        self.replace(|old| {
            let rules = self.admit(rules()?, old.restrictions)?;
            Ok(Loaded {
                restrictions: old.restrictions,
                ..Loaded::new(rules, &self.limiter, self.options.access, Some(old))
            })
        })
    }

    /// Fails if the policy needs what `restriction` rules out. Later reloads then do too.
    pub fn restrict(&self, restriction: Restriction) -> Result<(), Error> {
        if self.loaded.load().restrictions & restriction as u8 != 0 {
            return Ok(());
        }
        self.replace(|old| {
            restriction.check(&old.rules, &self.settings)?;
            Ok(Loaded {
                restrictions: old.restrictions | restriction as u8,
                ..old.clone()
            })
        })
    }

    fn replace(&self, next: impl Fn(&Loaded) -> Result<Loaded, Error>) -> Result<(), Error> {
        loop {
            let old = self.loaded.load_full();
            let new = Arc::new(next(&old)?);
            if Arc::ptr_eq(&self.loaded.compare_and_swap(&old, new), &old) {
                return Ok(());
            }
        }
    }

    fn admit(&self, mut rules: Rules, restrictions: u8) -> Result<Rules, Error> {
        rules.enabled = self.options.enabled.unwrap_or(rules.enabled);
        let settings = rules.settings.resolve(
            &self.options,
            self.file.as_ref().map(|file| &*file.identity),
        )?;
        if let Some(field) = self.settings.difference(&settings) {
            return Err(invalid(format!(
                "a change to the policy's `{field}` takes a restart"
            )));
        }
        for restriction in Restriction::ALL {
            if restrictions & restriction as u8 != 0 {
                restriction.check(&rules, &self.settings)?;
            }
        }
        Ok(rules)
    }

    #[cold]
    pub(super) fn reload_if_changed(&self, watch: &Watch) {
        let Some((path, stamp)) = self
            .file
            .as_ref()
            .and_then(|file| Some((&file.path, watch.change(&file.path)?)))
        else {
            return;
        };
        let reloaded = self.update(|| {
            let rules = Rules::load(path)?;
            // Saving often starts by emptying the file, and an empty policy would lift every limit.
            match Stamp::of(path) {
                now if now == stamp && !stamp.is_empty => Ok(rules),
                _ => Err(invalid(format!(
                    "{} is empty or still being written",
                    path.display()
                ))),
            }
        });
        if let Err(error) = reloaded {
            self.warnings.reload_failed(error);
        }
        watch.mark_seen(stamp);
    }
}

impl Restriction {
    pub(crate) const ALL: [Self; 3] = [Self::NoUser, Self::SingleLimits, Self::SharedStore];

    fn check(self, rules: &Rules, settings: &Settings) -> Result<(), Error> {
        if self == Self::SharedStore && rules.enabled && settings.is_private() {
            return Err(invalid(
                "the `memory` store would give each worker process a limit of its own; \
                 leave `store` out, or give a file's path or a Redis URL",
            ));
        }
        let limiting = rules.rules.iter().filter(|rule| !rule.limits.is_empty());
        let is_stacked =
            |rule: &Rule| rule.scope == Scope::Always && limiting.clone().nth(1).is_some();
        let fault = |rule: &Rule| match self {
            Self::NoUser if rule.sources().any(|source| *source == Source::User) => {
                Some("is keyed by `user`, but nothing says where to get a request's user")
            }
            Self::SingleLimits if rule.limits.len() > 1 || is_stacked(rule) => {
                Some("puts several limits on a request, but this store can only take one at a time")
            }
            Self::SingleLimits if rule.limits[0].cost != 1 => {
                Some("has a cost, but this store can only take 1")
            }
            _ => None,
        };
        match limiting
            .clone()
            .find_map(|rule| Some((&rule.name, fault(rule)?)))
        {
            Some((name, fault)) => Err(invalid(format!("the rule {name:?} {fault}"))),
            None => Ok(()),
        }
    }
}
