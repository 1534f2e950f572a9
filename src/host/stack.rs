//! The same room on the stack for every platform.

use std::io;
use std::panic::resume_unwind;
use std::thread::Builder;

/// Linux gives a main thread this much. Windows gives 1 or 2 MiB, too little for a change in a debug build.
const BYTES: usize = 8 << 20;

pub fn with_a_full_stack<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    if !cfg!(windows) {
        return work();
    }
    Builder::new().stack_size(BYTES).spawn(work)?.join().unwrap_or_else(|panic| resume_unwind(panic))
}
