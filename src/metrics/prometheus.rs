//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

use super::{Metrics, RuleMetrics, StoreMetrics};

/// A name that ends in `_total` is a counter's, and any other a gauge's.
struct Family<T> {
    name: &'static str,
    help: &'static str,
    value: fn(&T) -> u64,
}

const LIMITED: Family<RuleMetrics> = Family {
    name: "gateway_rate_limited_total",
    help: "Requests that were refused.",
    value: |rule| rule.limited,
};

const OTHERS_BY_RULE: [Family<RuleMetrics>; 2] = [
    Family {
        name: "gateway_rate_allowed_total",
        help: "Requests that passed.",
        value: |rule| rule.allowed,
    },
    Family {
        name: "gateway_rate_dry_run_total",
        help: "Requests that a dry run would have refused.",
        value: |rule| rule.dry_run,
    },
];

const BY_STORE: [Family<StoreMetrics>; 7] = [
    Family {
        name: "spile_denied_total",
        help: "Calls that were denied, under a rule or not, dry runs included.",
        value: |store| store.denied,
    },
    Family {
        name: "spile_buckets_tracked",
        help: "Buckets that were short of tokens within the idle timeout.",
        value: |store| store.tracked,
    },
    Family {
        name: "spile_buckets_live",
        help: "Buckets that are short of tokens now.",
        value: |store| store.live,
    },
    Family {
        name: "spile_buckets_capacity",
        help: "How many buckets can be live at once.",
        value: |store| store.capacity,
    },
    Family {
        name: "spile_evicted_total",
        help: "Buckets that were forgotten while short of tokens, for want of room.",
        value: |store| store.evicted,
    },
    Family {
        name: "spile_store_errors_total",
        help: "Calls to a remote store that failed.",
        value: |store| store.store_errors,
    },
    Family {
        name: "spile_degraded_total",
        help: "Decisions that were made without the remote store.",
        value: |store| store.degraded,
    },
];

impl Metrics {
    /// As Prometheus text. Clients are left out, since each would be a series of its own.
    pub fn to_prometheus(&self) -> String {
        let mut text = String::new();
        let rules = self.rules.iter().map(|rule| (rule.name.as_str(), rule));
        LIMITED.write(&mut text, "rule", rules.clone());
        let ruleless = self
            .rules
            .iter()
            .fold(self.limited, |rest, rule| rest.saturating_sub(rule.limited));
        if ruleless > 0 || self.rules.is_empty() {
            write_sample(&mut text, LIMITED.name, "rule", "(no rule)", ruleless);
        }
        for family in OTHERS_BY_RULE {
            family.write(&mut text, "rule", rules.clone());
        }
        for family in BY_STORE {
            family.write(
                &mut text,
                "store",
                self.stores.iter().map(|store| (&*store.name, store)),
            );
        }
        text
    }
}

impl<T> Family<T> {
    fn write<'a>(
        &self,
        text: &mut String,
        label: &str,
        items: impl Iterator<Item = (&'a str, &'a T)>,
    ) where
        T: 'a,
    {
        let Self { name, help, value } = self;
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (label_value, item) in items {
            write_sample(text, name, label, label_value, value(item));
        }
    }
}

fn write_sample(text: &mut String, name: &str, label: &str, label_value: &str, value: u64) {
    text.extend([name, "{", label, "=\""]);
    for letter in label_value.chars() {
        match letter {
            '\\' | '"' => text.extend(['\\', letter]),
            '\n' => text.push_str("\\n"),
            _ => text.push(letter),
        }
    }
    let _ = writeln!(text, "\"}} {value}");
}
