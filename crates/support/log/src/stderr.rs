//! Writes to standard error without `std::io::stderr`, whose lock another thread may have held at a `fork`.
#![allow(unsafe_code)]

use std::io;

/// Uses one system call where it can, so that lines of different threads and processes do not mix. It drops the text
/// on an error, and leaves `errno` as the user's program had it.
pub fn write(text: &str) {
    // SAFETY: the C library gives each thread a valid `errno`.
    let errno = unsafe { *libc::__errno_location() };
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        // SAFETY: the pointer and length are those of a slice.
        match unsafe { libc::write(libc::STDERR_FILENO, rest.as_ptr().cast(), rest.len()) } {
            written @ 1.. => rest = &rest[written as usize..],
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => break,
        }
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}
