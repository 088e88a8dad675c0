//! Two settings of libssh2 that the `ssh2` crate doesn't offer.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_long, c_void};
use std::time::Duration;

use ssh2::Session;

const CALLBACK_DISCONNECT: c_int = 2;

type CText = *const c_char;
type OnDisconnect = extern "C" fn(*mut c_void, c_int, CText, c_int, CText, c_int, *mut *mut c_void);

unsafe extern "C" {
    fn libssh2_session_callback_set2(session: *mut c_void, kind: c_int, callback: OnDisconnect) -> *mut c_void;
    fn libssh2_session_set_read_timeout(session: *mut c_void, seconds: c_long);
}

thread_local! {
    /// Each session has a thread of its own.
    static DISMISSED: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn note(_: *mut c_void, _: c_int, _: CText, _: c_int, _: CText, _: c_int, _: *mut *mut c_void) {
    DISMISSED.set(true);
}

/// A session that waits `patience` for each reply, where libssh2 would give up after a minute.
pub(super) fn session(patience: Duration) -> Result<Session, ssh2::Error> {
    let session = Session::new()?;
    // libssh2 counts milliseconds in 32 bits.
    let patience = patience.min(Duration::from_secs(7 * 24 * 3600));
    session.set_timeout(patience.as_millis() as u32);
    DISMISSED.set(false);
    let mut guard = session.raw();
    let raw = std::ptr::from_mut(&mut *guard).cast();
    // SAFETY: the session is alive and locked, and `note` has the signature of LIBSSH2_DISCONNECT_FUNC.
    unsafe {
        libssh2_session_set_read_timeout(raw, patience.as_secs() as c_long);
        libssh2_session_callback_set2(raw, CALLBACK_DISCONNECT, note);
    }
    drop(guard);
    Ok(session)
}

/// Whether the server has ended this thread's session with a message, and not just hung up. A login
/// gives the same error for both.
pub(super) fn was_dismissed() -> bool {
    DISMISSED.get()
}
