//! User names. Unsafe because only the C library can ask NSS.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::mem::MaybeUninit;

/// The uid for a name or a number.
pub fn id(user: &str) -> Result<u32, String> {
    if let Ok(uid) = user.parse() {
        return Ok(uid);
    }
    let unknown = || format!("there is no user '{user}'");
    let name = CString::new(user).map_err(|_| unknown())?;
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 1 << 16];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is valid for the call, with the buffer's true length. `found` is then
    // null, or points to `entry`, which the call has filled.
    let found = unsafe {
        libc::getpwnam_r(
            name.as_ptr(),
            entry.as_mut_ptr(),
            strings.as_mut_ptr(),
            strings.len(),
            &raw mut found,
        );
        found.as_ref()
    };
    found.map(|entry| entry.pw_uid).ok_or_else(unknown)
}
