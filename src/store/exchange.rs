//! One batch of requests on a connection.

use std::time::Instant;

use super::call::Answer;
use super::carry::{Carry, Forecast};
use super::{Connection, Reply, Request, StoreError};

/// A request, and what must be read before it can be sent.
pub(super) struct Job {
    pub(super) request: Request,
    pub(super) carries: Vec<Carry>,
}

/// Answers each job, in order.
pub(super) fn exchange(
    connection: &mut dyn Connection,
    jobs: Vec<Job>,
    deadline: Instant,
) -> Result<Vec<Answer>, StoreError> {
    let readings: Vec<_> = jobs
        .iter()
        .flat_map(|job| job.carries.iter().map(|carry| carry.reading(&job.request)))
        .collect();
    let sent = Instant::now();
    let mut read = apply(connection, &readings, deadline)?.into_iter();
    let trip = sent..Instant::now();

    let mut requests = Vec::with_capacity(jobs.len());
    let mut failures = Vec::with_capacity(jobs.len());
    let mut forecast = Forecast::default();
    for Job {
        mut request,
        carries,
    } in jobs
    {
        let mut failure = None;
        for (carry, reply) in carries.iter().zip(&mut read) {
            match reply {
                Ok(reply) => carry.resolve(&mut request, &reply, &trip, &mut forecast),
                Err(error) => failure = Some(error),
            }
        }
        if failure.is_none() && !carries.is_empty() {
            forecast.advance(&request);
        }
        requests.extend(failure.is_none().then_some(request));
        failures.push(failure);
    }

    let mut replies = apply(connection, &requests, deadline)?.into_iter();
    let came = Instant::now();
    let results = failures
        .into_iter()
        .filter_map(|failure| failure.map(Err).or_else(|| replies.next()));
    Ok(results
        .map(|result| result.map(|reply| (reply, came)))
        .collect())
}

fn apply(
    connection: &mut dyn Connection,
    requests: &[Request],
    deadline: Instant,
) -> Result<Vec<Result<Reply, StoreError>>, StoreError> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let replies = connection.apply(requests, deadline)?;
    let fits = |(request, reply): (&Request, &Result<Reply, _>)| {
        reply
            .as_ref()
            .map_or(true, |reply| reply.found.len() == request.updates.len())
    };
    if replies.len() != requests.len() || !requests.iter().zip(&replies).all(fits) {
        return Err(StoreError::outage(
            "the store's replies do not match the requests",
        ));
    }
    Ok(replies)
}
