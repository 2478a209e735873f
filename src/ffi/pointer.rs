//! Following callers' pointers.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use super::status::{Failure, SPILE_ERROR_ARGUMENT, SPILE_ERROR_KEY_TOO_LONG, SPILE_ERROR_NULL};
use crate::MAX_KEY_LEN;

/// No version of a struct that starts with its size will be larger.
const MAX_STRUCT_SIZE: usize = 4096;

#[inline(always)]
pub(crate) unsafe fn required<'a, T>(pointer: *const T) -> Result<&'a T, Failure> {
    pointer.as_ref().ok_or(Failure::Status(SPILE_ERROR_NULL))
}

/// Where a result goes. It is set to `on_failure` at once, so ask for it before anything can fail.
#[inline(always)]
pub(crate) unsafe fn output<'a, T>(pointer: *mut T, on_failure: T) -> Result<&'a mut T, Failure> {
    let place = pointer.cast::<MaybeUninit<T>>().as_mut();
    Ok(place
        .ok_or(Failure::Status(SPILE_ERROR_NULL))?
        .write(on_failure))
}

/// [`output`] for an array of at most `most`.
#[inline(always)]
pub(crate) unsafe fn outputs<'a, T: Copy>(
    pointer: *mut T,
    count: usize,
    most: usize,
    on_failure: T,
) -> Result<&'a mut [T], Failure> {
    let first = checked(pointer, count, most)?.cast_mut();
    std::slice::from_raw_parts_mut(first.cast(), count).fill(MaybeUninit::new(on_failure));
    Ok(std::slice::from_raw_parts_mut(first, count))
}

/// An array of at most `most`, which may be NULL if it is empty.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(
    pointer: *const T,
    count: usize,
    most: usize,
) -> Result<&'a [T], Failure> {
    Ok(std::slice::from_raw_parts(
        checked(pointer, count, most)?,
        count,
    ))
}

#[inline(always)]
fn checked<T>(pointer: *const T, count: usize, most: usize) -> Result<*const T, Failure> {
    match (count > most, pointer.is_null()) {
        (false, false) => Ok(pointer),
        (true, _) => Err(Failure::Status(SPILE_ERROR_ARGUMENT)),
        (_, true) if count == 0 => Ok(std::ptr::dangling()),
        (_, true) => Err(Failure::Status(SPILE_ERROR_NULL)),
    }
}

#[inline(always)]
pub(crate) unsafe fn key<'a>(pointer: *const c_char, len: usize) -> Result<&'a [u8], Failure> {
    if len > MAX_KEY_LEN {
        return Err(Failure::Status(SPILE_ERROR_KEY_TOO_LONG));
    }
    array(pointer.cast(), len, MAX_KEY_LEN)
}

/// A key of a batch. One that is too long is denied on its own, so it cannot fail the others.
#[inline(always)]
pub(crate) unsafe fn key_in_batch<'a>(
    pointer: *const c_char,
    len: usize,
) -> Result<&'a [u8], Failure> {
    static TOO_LONG: [u8; MAX_KEY_LEN + 1] = [0; MAX_KEY_LEN + 1];
    if len > MAX_KEY_LEN {
        Ok(&TOO_LONG)
    } else {
        key(pointer, len)
    }
}

/// NUL-terminated bytes, or `None` for NULL.
pub(crate) unsafe fn c_bytes<'a>(pointer: *const c_char) -> Option<&'a [u8]> {
    (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_bytes())
}

/// NUL-terminated UTF-8, or `None` for NULL. `what` names it in an error.
pub(crate) unsafe fn text<'a>(
    pointer: *const c_char,
    what: &str,
) -> Result<Option<&'a str>, Failure> {
    let not_utf8 = |_| Failure::argument(format!("the {what} is not UTF-8"));
    c_bytes(pointer)
        .map(|bytes| str::from_utf8(bytes).map_err(not_utf8))
        .transpose()
}

/// The choice that an enumeration's `value` stands for.
pub(crate) fn choice<T: Copy>(what: &str, value: u32, choices: &[T]) -> Result<T, Failure> {
    choices.get(value as usize).copied().ok_or_else(|| {
        Failure::argument(format!(
            "{what} is from 0 to {}, not {value}",
            choices.len() - 1
        ))
    })
}

/// Copies in a struct that starts with its size, and for which all zeros is valid. Fields that an
/// older caller lacks are zero; those of a newer one must be.
pub(crate) unsafe fn read_sized<T>(pointer: *const T) -> Result<T, Failure> {
    let size = declared_size(pointer)?;
    let (known, unknown) = (
        size.min(size_of::<T>()),
        size.saturating_sub(size_of::<T>()),
    );
    let newer_fields = array(pointer.cast::<u8>().add(known), unknown, MAX_STRUCT_SIZE)?;
    if newer_fields.iter().any(|&byte| byte != 0) {
        return Err(Failure::argument(
            "an option is set that this library is too old to know",
        ));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    value
        .as_mut_ptr()
        .cast::<u8>()
        .copy_from_nonoverlapping(pointer.cast(), known);
    Ok(value.assume_init())
}

/// Copies out a struct that starts with its size, as far as the caller's reaches. Its size stays,
/// and the fields of a newer caller become zero.
pub(crate) unsafe fn write_sized<T>(pointer: *mut T, value: &T) -> Result<(), Failure> {
    let size = declared_size(pointer)?;
    let bytes = pointer.cast::<u8>();
    bytes.write_bytes(0, size);
    bytes.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    pointer.cast::<usize>().write(size);
    Ok(())
}

unsafe fn declared_size<T>(pointer: *const T) -> Result<usize, Failure> {
    let size = *required(pointer.cast::<usize>())?;
    if (8..=MAX_STRUCT_SIZE).contains(&size) && size.is_multiple_of(8) {
        return Ok(size);
    }
    Err(Failure::argument(format!(
        "a struct's size field is {size}: set it to sizeof the struct"
    )))
}
