//! Checks what C passes. Each pointer must be null or valid.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    slice,
};

use tokmill_protocols::json::{Case, Fields};

use crate::status::{Result, invalid};

pub fn present<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("{name} is null")))
}

/// A place for a handle, which is null until the call has succeeded.
pub fn cleared<'a, T>(place: Option<&'a mut MaybeUninit<*mut T>>, name: &str) -> Result<&'a mut *mut T> {
    Ok(present(place, name)?.write(std::ptr::null_mut()))
}

pub unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    if text.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's string ends in a NUL, and outlives the call.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map(Some).map_err(|cause| invalid(format!("{name} is not UTF-8: {cause}")))
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: as the caller promises.
    present(unsafe { optional_text(text, name) }?, name)
}

/// An array of no items may be null.
pub fn refuse_null<T>(items: *const T, count: usize, name: &str) -> Result<()> {
    if items.is_null() && count > 0 { Err(invalid(format!("{name} is null"))) } else { Ok(()) }
}

pub unsafe fn list<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    refuse_null(items, count, name)?;
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller has so many items there, which outlive the call.
    Ok(unsafe { slice::from_raw_parts(items, count) })
}

pub unsafe fn texts<'a>(texts: *const *const c_char, count: usize, name: &str) -> Result<Vec<&'a str>> {
    // SAFETY: as the caller promises.
    let pointers = unsafe { list(texts, count, name) }?;
    // SAFETY: as the caller promises.
    let read = |(index, &pointer)| unsafe { text(pointer, &format!("{name}[{index}]")) };
    pointers.iter().enumerate().map(read).collect()
}

pub unsafe fn options(json: *const c_char) -> Result<Fields> {
    // SAFETY: as the caller promises.
    let json = unsafe { optional_text(json, "options") }?.unwrap_or("{}");
    Ok(Fields::parse(json.as_bytes(), "options", Case::Snake)?)
}
