//! A Cluster: one call of the script for each bucket, sent to all nodes at once.
//!
//! A script cannot span slots, so a request for several buckets goes as it does on the table: look
//! at them all, take from each, and give back if one has been emptied meanwhile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use redis::cluster_routing::Slot;
use redis::{Cmd, Value};

use super::link::refusal;
use super::nodes::{Nodes, named_by};
use super::script::{By, Script, read_reply};
use super::url::Address;
use crate::bucket::Step;
use crate::store::request::{Change, Found, Update};
use crate::store::{Connection, Reply, Request, StoreError};

/// Enough for MOVED, ASK and NOSCRIPT in turn. Each says that the script has not run.
const MAX_ATTEMPTS: usize = 5;

pub(super) struct Cluster {
    pub(super) nodes: Nodes,
    pub(super) script: Arc<Script>,
}

type Outcome = Result<Found, StoreError>;

/// The parts of a round that are for one bucket.
struct ScriptCall {
    slot: Slot,
    parts: Vec<usize>,
    by: By,
    /// The node that is importing the slot.
    asking: Option<Arc<Address>>,
}

impl Connection for Cluster {
    fn apply(
        &mut self,
        requests: &[Request],
        deadline: Instant,
    ) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
        let mut outcomes: Vec<Vec<Outcome>> = requests
            .iter()
            .map(|request| vec![Err(StoreError::timed_out()); request.updates.len()])
            .collect();

        let look = |index: usize, position: usize| match &requests[index] {
            request if is_joint(request) => Some(Change::LOOK),
            request => Some(request.updates[position].change),
        };
        for (index, position, outcome) in self.round(requests, look, deadline) {
            outcomes[index][position] = outcome;
        }

        let all_pass = |index: usize, outcomes: &[Vec<Outcome>]| {
            requests[index]
                .updates
                .iter()
                .zip(&outcomes[index])
                .all(|(update, outcome)| step(update, outcome).is_some_and(|step| step.allowed))
        };
        let takes: Vec<_> = (0..requests.len())
            .map(|index| is_joint(&requests[index]) && all_pass(index, &outcomes))
            .collect();
        let take = |index: usize, position: usize| {
            takes[index].then_some(requests[index].updates[position].change)
        };
        for (index, position, outcome) in self.round(requests, take, deadline) {
            outcomes[index][position] = outcome;
        }

        let lost: Vec<_> = (0..requests.len())
            .map(|index| takes[index] && !all_pass(index, &outcomes))
            .collect();
        let give_back = |index: usize, position: usize| {
            undo(
                &requests[index].updates[position],
                &outcomes[index][position],
            )
            .filter(|_| lost[index])
        };
        // If this fails the tokens stay taken, which admits too few and never too many.
        self.round(requests, give_back, deadline);

        let reply = |found: Vec<Outcome>| {
            Ok(Reply {
                found: found.into_iter().collect::<Result<_, _>>()?,
            })
        };
        Ok(outcomes.into_iter().map(reply).collect())
    }

    fn keep_alive(&mut self, deadline: Instant) -> Result<(), StoreError> {
        self.nodes.keep_alive(deadline)
    }
}

/// Other requests for several buckets, which read or forget those of earlier limits, cannot fail.
fn is_joint(request: &Request) -> bool {
    matches!(request.updates[..], [Update { change: Change::Act(action), .. }, _, ..] if action.demand().is_some())
}

fn step(update: &Update, outcome: &Outcome) -> Option<Step> {
    let Change::Act(action) = update.change else {
        return None;
    };
    Some(outcome.as_ref().ok()?.step(&update.limit, action))
}

fn undo(update: &Update, outcome: &Outcome) -> Option<Change> {
    let step = step(update, outcome)?;
    Some(Change::Undo {
        cost: step.taken,
        since: step.taken_at()?,
    })
}

impl Cluster {
    /// Makes the change that `choose` gives, if any, for each update on its own. Updates go by the
    /// index of their request and their position in it.
    fn round(
        &mut self,
        requests: &[Request],
        choose: impl Fn(usize, usize) -> Option<Change>,
        deadline: Instant,
    ) -> Vec<(usize, usize, Outcome)> {
        let (mut places, mut parts) = (Vec::new(), Vec::new());
        for (index, request) in requests.iter().enumerate() {
            for (position, &update) in request.updates.iter().enumerate() {
                let Some(change) = choose(index, position) else {
                    continue;
                };
                places.push((index, position));
                parts.push(Request {
                    updates: vec![Update { change, ..update }],
                    ..*request
                });
            }
        }
        let mut outcomes = vec![None; parts.len()];
        let mut calls = self.group_by_bucket(&parts);
        for _ in 0..MAX_ATTEMPTS {
            if calls.is_empty() || Instant::now() >= deadline {
                break;
            }
            calls = self.attempt(calls, &parts, &mut outcomes, deadline);
        }
        let outcomes = outcomes
            .into_iter()
            .map(|outcome| outcome.unwrap_or_else(|| Err(StoreError::timed_out())));
        places
            .into_iter()
            .zip(outcomes)
            .map(|((index, position), outcome)| (index, position, outcome))
            .collect()
    }

    /// Calls are not merged by slot: while a slot migrates, a node refuses a script with several keys.
    fn group_by_bucket(&self, parts: &[Request]) -> Vec<ScriptCall> {
        let mut calls = HashMap::<_, _, ahash::RandomState>::default();
        for (index, part) in parts.iter().enumerate() {
            let call = calls
                .entry(part.updates[0].key)
                .or_insert_with_key(|key| ScriptCall {
                    slot: Slot::for_key(self.script.key(key)),
                    parts: Vec::new(),
                    by: By::Hash,
                    asking: None,
                });
            call.parts.push(index);
        }
        calls.into_values().collect()
    }

    /// Makes the calls, and returns those that a node has sent back unrun.
    fn attempt(
        &mut self,
        calls: Vec<ScriptCall>,
        parts: &[Request],
        outcomes: &mut [Option<Outcome>],
        deadline: Instant,
    ) -> Vec<ScriptCall> {
        let mut settle = |call: &ScriptCall, replies: Result<Vec<Reply>, StoreError>| {
            for (nth, &part) in call.parts.iter().enumerate() {
                outcomes[part] = Some(
                    replies
                        .as_ref()
                        .map(|replies| replies[nth].found[0])
                        .map_err(Clone::clone),
                );
            }
        };
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for call in calls {
            match call
                .asking
                .clone()
                .map_or_else(|| self.nodes.owner(call.slot), Ok)
            {
                Ok(node) => by_node.entry(node).or_default().push(call),
                Err(error) => settle(&call, Err(error)),
            }
        }
        let pipelines: Vec<_> = by_node
            .iter()
            .map(|(node, calls)| {
                (
                    Arc::clone(node),
                    calls
                        .iter()
                        .flat_map(|call| self.commands(call, parts))
                        .collect(),
                )
            })
            .collect();
        let answers = self.nodes.exchange(&pipelines, deadline);

        let mut again = Vec::new();
        for ((node, calls), answer) in by_node.into_iter().zip(answers) {
            let mut values = answer.map(Vec::into_iter);
            for mut call in calls {
                let value = match &mut values {
                    Ok(values) => values
                        .nth(call.asking.is_some().into())
                        .unwrap_or(Value::Nil),
                    Err(error) => {
                        settle(&call, Err(error.clone()));
                        continue;
                    }
                };
                if let Some(replies) =
                    read_reply(&value, call.parts.iter().map(|&part| &parts[part]))
                {
                    settle(&call, Ok(replies));
                    continue;
                }
                settle(&call, Err(refusal(&node, &value)));
                if self.redirect(&mut call, &node, &value).is_some() {
                    again.push(call);
                }
            }
        }
        again
    }

    fn commands(&self, call: &ScriptCall, parts: &[Request]) -> impl Iterator<Item = Cmd> {
        let script = self
            .script
            .call(call.parts.iter().map(|&part| &parts[part]), call.by);
        call.asking
            .as_ref()
            .map(|_| redis::cmd("ASKING"))
            .into_iter()
            .chain([script])
    }

    /// Readies the call for another attempt, if `reply` asks for one.
    fn redirect(&mut self, call: &mut ScriptCall, sender: &Address, reply: &Value) -> Option<()> {
        let Value::ServerError(error) = reply else {
            return None;
        };
        let target = || {
            let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
            named_by(sender, host, port.parse().ok()?).map(Arc::new)
        };
        self.nodes.is_in_doubt |= !matches!(error.code(), "NOSCRIPT" | "ASK");
        match error.code() {
            "NOSCRIPT" => call.by = By::Source,
            "ASK" => call.asking = Some(target()?),
            "MOVED" => {
                call.asking = None;
                self.nodes.set_owner(call.slot, target()?);
            }
            _ => return None,
        }
        Some(())
    }
}
