//! Stops and starts Windows services, and waits for them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::manager::{ServiceManager, State, failed};
use crate::error::{Result, io_error};

pub const POLL: Duration = Duration::from_millis(100);
/// How long a service gets to stop before its process is ended.
const TO_STOP: Duration = Duration::from_secs(20);

pub fn state(manager: &impl ServiceManager, service: &str) -> Result<Option<State>> {
    Ok(manager.state(service).map_err(failed("query", service))?.map(|state| match state {
        State::Running(pid) | State::Paused(pid) if !manager.is_alive(pid) => State::Dead,
        state => state,
    }))
}

/// The running services that stop with this one, in the order to start them again.
pub fn dependents(manager: &impl ServiceManager, service: &str) -> Result<Vec<String>> {
    Ok(manager.dependents(service).map_err(failed("list what depends on", service))?.into_iter().rev().collect())
}

/// Stops the service and what depends on it. Windows starts none of them again.
pub async fn stop(manager: &impl ServiceManager, service: &str) -> Result<()> {
    const ROUNDS: u32 = 1000;
    // The process that is to go, and since when.
    let mut leaving: Option<(u32, Instant)> = None;
    for _ in 0..ROUNDS {
        let since = |pid: u32| leaving.filter(|(old, _)| *old == pid).unwrap_or((pid, Instant::now()));
        // Failure actions may bring the service or a dependent back, so each round looks anew.
        match state(manager, service)? {
            Some(State::Running(pid) | State::Paused(pid)) => match dependents(manager, service)?.last() {
                Some(last) => Box::pin(stop(manager, last)).await?,
                None => {
                    // It refuses while it is busy with an earlier request.
                    let _ = manager.stop(service);
                    leaving = Some(since(pid));
                }
            },
            Some(State::Pending(0)) => {}
            Some(State::Pending(pid)) => leaving = Some(since(pid)),
            // A process may report that it has stopped while it still holds its ports.
            _ if leaving.is_some_and(|(pid, _)| manager.is_alive(pid)) => {}
            _ => return Ok(()),
        }
        if let Some((pid, _)) = leaving.filter(|(pid, since)| since.elapsed() > TO_STOP && manager.is_alive(*pid)) {
            manager.terminate(pid);
        }
        sleep(POLL).await;
    }
    Err(io_error!("the service {service} does not stop; see the node's System event log"))
}

/// Starts the service unless it runs. Returns its process, or `None` if that has died.
pub async fn start(manager: &impl ServiceManager, service: &str) -> Result<Option<u32>> {
    let mut was_asked = false;
    loop {
        match state(manager, service)? {
            Some(State::Running(pid)) => return Ok(Some(pid)),
            Some(State::Pending(_)) => sleep(POLL).await,
            Some(State::Stopped | State::Dead) if !was_asked => {
                was_asked = true;
                if !manager.start(service).map_err(failed("start", service))? {
                    return Ok(None);
                }
            }
            _ => return Ok(None),
        }
    }
}
