//! Windows fails a call on a file that another program has open, as virus scanners and `nodeconfig inspect` do for
//! a moment.

use std::io;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

const PAUSES: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(150);

/// Windows says "access denied" for a rename onto an open file, just as it does for a lack of rights.
pub fn may_be_in_use(error: &io::Error) -> bool {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    const LOCK_VIOLATION: i32 = 33;
    cfg!(windows) && matches!(error.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION | LOCK_VIOLATION))
}

/// Repeats a call for three seconds while its file may be in use.
pub fn with_retries<T>(call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    call.retry(PAUSES).sleep(std::thread::sleep).when(may_be_in_use).call()
}
