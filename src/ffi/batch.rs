//! A limiter's operations on several keys.

use std::ffi::c_char;

use arrayvec::ArrayVec;

use super::decision::{action_of, spile_decision};
use super::limit::spile_limit;
use super::limiter::spile_limiter;
use super::lineage::spile_lineage;
use super::pointer::{self, array, output, outputs};
use super::status::{Failure, SPILE_ERROR_ARGUMENT, guard, spile_status};
use crate::{Decision, JointDecision, Limiter, Operation, Terms};

/// The most independent operations in one call.
pub const SPILE_MAX_BATCH: usize = 16_777_216;
/// The most buckets in one all-or-nothing call.
pub const SPILE_MAX_ALL_OR_NOTHING: usize = 64;
const _: () = assert!(SPILE_MAX_ALL_OR_NOTHING == crate::MAX_ALL_OR_NOTHING);
/// In `denied_by`: no bucket denied.
pub const SPILE_NONE: usize = 0xffff_ffff_ffff_ffff;

/// One key of a batch.
#[repr(C)]
pub struct spile_key {
    /// Its bytes.
    pub data: *const c_char,
    /// How many there are.
    pub len: usize,
}

/// One action on one key's bucket. With only the key and `tokens` set, it is a check.
#[repr(C)]
pub struct spile_operation {
    /// The key's bytes.
    pub key: *const c_char,
    /// How many there are.
    pub key_len: usize,
    /// The cost, or how many tokens to move. 0 takes nothing.
    pub tokens: u64,
    /// NULL for the limiter's own.
    pub limit: *const spile_limit,
    /// For SPILE_ACTION_RESERVE and SPILE_ACTION_UNDO.
    pub max_wait_ns: u64,
    /// A SPILE_ACTION value.
    pub action: u32,
    /// Zero.
    pub reserved: u32,
    /// In place of `limit`: one that carries spent tokens over from those it replaced.
    pub lineage: *const spile_lineage,
}

impl spile_operation {
    #[inline(always)]
    pub(crate) unsafe fn get(&self) -> Result<Operation<'_>, Failure> {
        if self.reserved != 0 || !(self.limit.is_null() || self.lineage.is_null()) {
            return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
        }
        Ok(Operation {
            key: pointer::key_in_batch(self.key, self.key_len)?,
            action: action_of(self.action, self.tokens, self.max_wait_ns)?,
            terms: match self.lineage.is_null() {
                true => spile_limit::terms(self.limit)?,
                false => Terms::Lineage(spile_lineage::get(self.lineage)?),
            },
        })
    }

    /// Reads the operations of an all-or-nothing call into `operations`, which starts empty.
    #[inline(always)]
    pub(crate) unsafe fn get_all(
        first: *const Self,
        count: usize,
        operations: &mut ArrayVec<Operation<'_>, SPILE_MAX_ALL_OR_NOTHING>,
    ) -> Result<(), Failure> {
        for operation in array(first, count, SPILE_MAX_ALL_OR_NOTHING)? {
            pointer::key(operation.key, operation.key_len)?;
            let operation = operation.get()?;
            operation
                .action
                .demand()
                .ok_or(Failure::Status(SPILE_ERROR_ARGUMENT))?;
            operations.push(operation);
        }
        Ok(())
    }
}

/// Carries out a batch, none of which is carried out if any of it is wrong.
#[inline(always)]
pub(crate) unsafe fn apply_batch(
    limiter: &Limiter,
    operations: &[spile_operation],
    decisions: &mut [spile_decision],
) -> Result<(), Failure> {
    // An operation under a lineage has no other call, and should not pay for setting up several.
    let ([only], [decision]) = (operations, &mut *decisions) else {
        return apply_several(limiter, operations, decisions);
    };
    limiter.apply_then(
        only.get()?,
        #[inline(always)]
        |answer| *decision = spile_decision::of(answer),
    );
    Ok(())
}

#[inline(never)]
unsafe fn apply_several(
    limiter: &Limiter,
    operations: &[spile_operation],
    decisions: &mut [spile_decision],
) -> Result<(), Failure> {
    operations
        .iter()
        .try_for_each(|each| each.get().map(drop))?;
    let get = |index: usize| {
        let operation = operations[index].get();
        operation.unwrap_or_else(|_| unreachable!("each was read once already"))
    };
    limiter.apply_many(
        (0..operations.len()).map(|index| get(index).key),
        |index| (get(index).action, get(index).terms),
        None,
        |index, decision| decisions[index] = spile_decision::of(decision),
    );
    Ok(())
}

/// Checks every key, or none if any is wrong.
#[inline(always)]
fn check_keys<'a>(
    limiter: &Limiter,
    keys: impl Iterator<Item = Result<&'a [u8], Failure>> + Clone,
    (cost, terms): (u64, Terms<'a>),
    decisions: &mut [spile_decision],
) -> Result<(), Failure> {
    keys.clone().try_for_each(|key| key.map(drop))?;
    limiter.check_each(
        keys.map_while(Result::ok),
        cost,
        terms,
        |index, decision| {
            decisions[index] = spile_decision::of(decision);
        },
    );
    Ok(())
}

/// Takes `cost` tokens for each of `count` keys on its own, several times faster than one by one in
/// a large table, and fills in `count` decisions. `limit` may be NULL. A key that is too long is
/// denied for good, and does not fail the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_check_many(
    limiter: *const spile_limiter,
    keys: *const spile_key,
    count: usize,
    cost: u64,
    limit: *const spile_limit,
    decisions: *mut spile_decision,
) -> spile_status {
    guard(|| {
        let decisions = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED)?;
        let check = (cost, spile_limit::terms(limit)?);
        let keys = array(keys, count, SPILE_MAX_BATCH)?.iter();
        let keys = keys.map(|key| pointer::key_in_batch(key.data, key.len));
        check_keys(spile_limiter::get(limiter)?, keys, check, decisions)
    })
}

/// The same for keys that lie back to back in one buffer, for languages that cannot cheaply pass
/// an array of pointers. `key_lens` has the length of each, and adds up to `keys_len`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_check_packed(
    limiter: *const spile_limiter,
    keys: *const c_char,
    keys_len: usize,
    key_lens: *const u32,
    count: usize,
    cost: u64,
    limit: *const spile_limit,
    decisions: *mut spile_decision,
) -> spile_status {
    guard(|| {
        let decisions = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED)?;
        let check = (cost, spile_limit::terms(limit)?);
        let mut rest = array(keys, keys_len, SPILE_MAX_BATCH * crate::MAX_KEY_LEN)?;
        let key_lens = array(key_lens, count, SPILE_MAX_BATCH)?;
        if key_lens.iter().map(|&len| len as usize).sum::<usize>() != keys_len {
            return Err(Failure::Status(SPILE_ERROR_ARGUMENT));
        }
        let keys = key_lens.iter().map(move |&len| {
            let key = rest
                .split_off(..len as usize)
                .ok_or(Failure::Status(SPILE_ERROR_ARGUMENT))?;
            pointer::key_in_batch(key.as_ptr(), key.len())
        });
        check_keys(spile_limiter::get(limiter)?, keys, check, decisions)
    })
}

/// Carries out `count` independent operations in order, and fills in `count` decisions. A key that
/// is too long is denied for good. Any other fault in one fails the call, and none is carried out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_apply_each(
    limiter: *const spile_limiter,
    operations: *const spile_operation,
    count: usize,
    decisions: *mut spile_decision,
) -> spile_status {
    guard(|| {
        let decisions = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED)?;
        let operations = array(operations, count, SPILE_MAX_BATCH)?;
        apply_batch(spile_limiter::get(limiter)?, operations, decisions)
    })
}

/// Takes from every bucket or from none. Each operation is a check or a reservation, and a bucket
/// that is named twice is charged the sum.
///
/// `decision` is that of the bucket that denied with the longest wait, or else of the one with the
/// longest reservation or the fewest tokens left. `denied_by` gets that bucket's position, or
/// SPILE_NONE, and may be NULL. If one operation fails the call, as a key that is too long does,
/// `denied_by` gets its position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_check_all(
    limiter: *const spile_limiter,
    operations: *const spile_operation,
    count: usize,
    decision: *mut spile_decision,
    denied_by: *mut usize,
) -> spile_status {
    let mut unwanted = 0;
    let denied_by = output(denied_by, 0).unwrap_or(&mut unwanted);
    super::operations::answer(decision, || {
        let mut decisions = ArrayVec::new();
        let denied_by = apply_all(limiter, operations, count, &mut decisions, denied_by)?;
        Ok(JointDecision::of(&decisions, denied_by).decision)
    })
}

/// The same with `count` decisions. After a denial, each says whether its own bucket had the
/// tokens, so only `denied_by`, which may not be NULL, says whether they were taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn spile_limiter_apply_all(
    limiter: *const spile_limiter,
    operations: *const spile_operation,
    count: usize,
    decisions: *mut spile_decision,
    denied_by: *mut usize,
) -> spile_status {
    guard(|| {
        let answers = outputs(decisions, count, SPILE_MAX_BATCH, spile_decision::DENIED);
        let (denied_by, answers) = (output(denied_by, 0)?, answers?);
        let mut decisions = ArrayVec::new();
        apply_all(limiter, operations, count, &mut decisions, denied_by)?;
        for (answer, &decision) in answers.iter_mut().zip(&decisions) {
            *answer = spile_decision::of(decision);
        }
        Ok(())
    })
}

unsafe fn apply_all(
    limiter: *const spile_limiter,
    first: *const spile_operation,
    count: usize,
    decisions: &mut ArrayVec<Decision, SPILE_MAX_ALL_OR_NOTHING>,
    position: &mut usize,
) -> Result<Option<usize>, Failure> {
    let mut operations = ArrayVec::new();
    spile_operation::get_all(first, count, &mut operations)
        .inspect_err(|_| *position = operations.len())?;
    decisions.extend(std::iter::repeat_n(Decision::REFUSED, count));
    let denied_by = spile_limiter::get(limiter)?.apply_all(&operations, decisions);
    *position = denied_by.unwrap_or(SPILE_NONE);
    Ok(denied_by)
}
