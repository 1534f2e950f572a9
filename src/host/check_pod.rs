//! What runs inside the pod that proves a node. It does a little of what ordinary pods do.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::text::one_line;
use crate::workloads::new_pod::{Attempts, SCRATCH};

const PROCESSES: usize = 3;
const THREADS: usize = 16;
/// A resolver's endpoints may be a moment behind, where one of its pods is on this node.
const TO_RESOLVE: Duration = Duration::from_secs(15);
const OWN_SERVICE: &str = "kubernetes.default.svc";
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
pub const TERMINATION_LOG: &str = "/dev/termination-log";

/// What each of its child processes does, until the pod's first one lets go of it.
pub fn wait_for_the_parent() -> io::Result<()> {
    io::stdin().read_to_end(&mut Vec::new()).map(drop)
}

/// All at the same time, since that is what a limit counts.
fn start_processes_and_threads(as_a_child: &[&str]) -> io::Result<()> {
    let program = std::env::current_exe()?;
    let start = |_| Command::new(&program).args(as_a_child).stdin(Stdio::piped()).spawn();
    let children: Vec<io::Result<Child>> = (0..PROCESSES).map(start).collect();
    let gate = RwLock::new(());
    let threads = thread::scope(|scope| {
        let _closed = gate.write();
        (0..THREADS).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read())).map(drop))
    });
    let end = |child: io::Result<Child>| match child?.wait()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("a child ended with {status}"))),
    };
    children.into_iter().map(end).fold(threads, Result::and)
}

fn write_to_scratch() -> io::Result<()> {
    let (path, bytes) = (Path::new(SCRATCH).join("file"), vec![b'x'; 64 << 10]);
    File::create(&path)?.write_all(&bytes)?;
    if fs::read(&path)? == bytes { Ok(()) } else { Err(io::Error::other("it reads back as something else")) }
}

fn read_token() -> io::Result<()> {
    if fs::read(TOKEN)?.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(()) }
}

fn resolve(name: &str) -> io::Result<()> {
    let found: Vec<IpAddr> = (name, 0).to_socket_addrs()?.map(|address| address.ip()).collect();
    // A resolver that is not the cluster's may have an answer for every name.
    let expected = std::env::var("KUBERNETES_SERVICE_HOST").ok().and_then(|host| host.parse::<IpAddr>().ok());
    match expected.filter(|expected| name == OWN_SERVICE && !found.contains(expected)) {
        Some(expected) => Err(io::Error::other(format!("the answer is {found:?}, not {expected}"))),
        None => Ok(()),
    }
}

/// A lookup cannot be cut short, so it is made on a thread that may be left behind.
fn resolve_by(name: &str, deadline: Instant) -> io::Result<()> {
    let ((answers, answered), name) = (mpsc::channel(), name.to_owned());
    thread::Builder::new().spawn(move || {
        while answers.send(resolve(&name)).is_ok() {
            thread::sleep(Duration::from_secs(1));
        }
    })?;
    let mut last = Err(io::Error::other("its resolver does not answer"));
    let left = || deadline.saturating_duration_since(Instant::now());
    while last.is_err()
        && let Ok(answer) = answered.recv_timeout(left().max(Duration::from_millis(500)))
    {
        last = answer;
        if left().is_zero() {
            break;
        }
    }
    last
}

/// `as_a_child` are the arguments that have this program call `wait_for_the_parent`.
pub fn attempt_everything(names: &[String], as_a_child: &[&str]) -> Attempts {
    let mut all = vec![
        (format!("start {PROCESSES} processes and {THREADS} threads"), start_processes_and_threads(as_a_child)),
        ("read its service account token".to_owned(), read_token()),
        ("write to an emptyDir".to_owned(), write_to_scratch()),
    ];
    let deadline = Instant::now() + TO_RESOLVE;
    for name in [OWN_SERVICE].into_iter().chain(names.iter().map(String::as_str)) {
        all.push((format!("resolve {name}"), resolve_by(name, deadline)));
    }
    // A termination message holds 4 KiB.
    all.into_iter()
        .map(|(deed, outcome)| (deed, outcome.err().map(|fault| one_line(&fault.to_string(), 100))))
        .collect()
}
