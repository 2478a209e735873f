//! `spile stats`: what the status page shows, from the table file.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use spile::metrics::Metrics;
use spile::{Access, Limit};

use crate::text::Align::{Left, Right};
use crate::text::{Table, count, dry_run_mark, duration, figures, paragraphs, print, printable};
use crate::{Result, store};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Arguments {
    /// A table file
    #[arg(required_unless_present = "policy")]
    store: Option<String>,
    /// Look at the table that a policy file uses instead
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    policy: Option<PathBuf>,
    /// Print JSON, on one line
    #[arg(long)]
    json: bool,
    /// Print Prometheus text
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Print again every second
    #[arg(long)]
    watch: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut earlier: Option<(Metrics, Instant)> = None;
    loop {
        // Opening afresh follows a table that was replaced, and keeps none from being removed.
        let (metrics, now) = (read(arguments)?, Instant::now());
        let text = if arguments.json {
            metrics.to_json()
        } else if arguments.prometheus {
            metrics.to_prometheus()
        } else {
            let start = match earlier {
                _ if arguments.watch && io::stdout().is_terminal() => CLEAR_SCREEN,
                Some(_) => "\n",
                None => "",
            };
            let earlier = earlier
                .as_ref()
                .map(|(metrics, then)| (metrics, now - *then));
            start.to_owned() + &to_text(&metrics, earlier)
        };
        if !print(&text)? || !arguments.watch {
            return Ok(());
        }
        earlier = Some((metrics, now));
        thread::sleep(WATCH_INTERVAL);
    }
}

fn read(arguments: &Arguments) -> Result<Metrics> {
    if let Some(path) = &arguments.policy {
        let policy = store::open_policy(path, None, Access::Look)?;
        return Ok(Metrics::exact(&[policy.limiter()]));
    }
    let store = arguments.store.as_deref().unwrap_or_default();
    if store::is_url(store) {
        return Err(
            "Redis holds only buckets, and each host counts for itself: name this host's \
                    table file (`local_store`), or give --policy FILE"
                .into(),
        );
    }
    let unused_limit = Limit::from_rate("1/s".parse()?)?;
    let looks_like_policy = store.to_ascii_lowercase().ends_with(".toml");
    let opened = store::builder(store, unused_limit, Access::Look)?.build();
    let limiter = opened.map_err(|error| match looks_like_policy {
        true => format!("{error}; for a policy, give --policy {store}"),
        false => error.to_string(),
    })?;
    Ok(Metrics::exact(&[&limiter]))
}

fn to_text(metrics: &Metrics, earlier: Option<(&Metrics, Duration)>) -> String {
    let warnings = metrics
        .warnings
        .iter()
        .map(|text| format!("Warning: {}\n", printable(text)));
    paragraphs([
        warnings.collect(),
        totals(metrics, earlier),
        rules(metrics),
        clients(metrics),
    ])
}

fn totals(metrics: &Metrics, earlier: Option<(&Metrics, Duration)>) -> String {
    let counter = |name, value: fn(&Metrics) -> u64| {
        let rate = earlier.map(|(earlier, elapsed)| {
            let more = value(metrics).saturating_sub(value(earlier));
            format!(
                "{}/s",
                count((more as f64 / elapsed.as_secs_f64()).round() as u64)
            )
        });
        (name, value(metrics), rate.unwrap_or_default())
    };
    let live = count(metrics.stores.iter().map(|store| store.live).sum());
    let by_rule = |row| metrics.allowed.map(|_| row);
    let rows = [
        by_rule(counter("allowed", |metrics| metrics.allowed.unwrap_or(0))),
        Some(counter("limited", |metrics| metrics.limited)),
        by_rule(counter("dry run", |metrics| metrics.dry_run)),
        Some((
            "tracked",
            metrics.tracked,
            format!("{live} short of tokens now"),
        )),
        Some(("capacity", metrics.capacity, String::new())),
        Some(counter("evicted", |metrics| metrics.evicted)),
        Some(counter("store errors", |metrics| metrics.store_errors)),
        Some(counter("degraded", |metrics| metrics.degraded)),
    ];
    figures(rows.into_iter().flatten())
}

fn rules(metrics: &Metrics) -> String {
    let mut table = Table::new(&[
        ("RULE", Left),
        ("ALLOWED", Right),
        ("LIMITED", Right),
        ("DRY RUN", Right),
    ]);
    for rule in &metrics.rules {
        table.row([
            &rule.name,
            &count(rule.allowed),
            &count(rule.limited),
            &count(rule.dry_run),
        ]);
    }
    table.render()
}

fn clients(metrics: &Metrics) -> String {
    let mut table = Table::new(&[
        ("MOST LIMITED LATELY", Left),
        ("RULE", Left),
        ("LIMITED", Right),
        ("LAST", Right),
    ]);
    for client in &metrics.clients {
        table.row([
            client.client.clone(),
            client.rule.clone() + dry_run_mark(client.dry_run),
            count(client.limited),
            duration(Duration::from_secs(client.seconds_ago)) + " ago",
        ]);
    }
    table.render()
}
