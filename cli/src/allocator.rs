//! The process's memory allocator.

use std::ffi::c_long;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const KEPT_FOR_MS: c_long = 10_000;

/// By default it goes back to the system after a second, and the next question waits while it is mapped again.
pub(crate) fn keep_freed_memory() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, KEPT_FOR_MS);
}
