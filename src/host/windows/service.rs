//! Runs this process as a Windows service.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::windows::io::IntoRawHandle;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use windows_service::service::{
    ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{self, ServiceControlHandlerResult};
use windows_service::{define_windows_service, service_dispatcher};
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, SetStdHandle};

use super::install::GUARD_PREFIX;
use super::manager::Manager;
use super::scm::manager::ServiceManager;
use crate::error::{Result, refusal};
use crate::files::Files;
use crate::files::Os;
use crate::host::root::{Disk, Root};
use crate::text::causes;

/// Whether it ended well.
type Body = Box<dyn FnOnce() -> bool + Send>;

const MAX_LOG_BYTES: u64 = 4 << 20;

static SERVICE: Mutex<Option<(String, Body)>> = Mutex::new(None);
static STOP: Notify = Notify::const_new();

define_windows_service!(entry, serve);

/// Completes when the service is to stop, or on Ctrl-C or the like, none of which ends the process from now on.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_shutdown};
    let (mut interrupt, mut stop, mut shutdown) = (ctrl_c()?, ctrl_break()?, ctrl_shutdown()?);
    Ok(async move {
        tokio::select! {
            () = STOP.notified() => {}
            _ = interrupt.recv() => {}
            _ = stop.recv() => {}
            _ = shutdown.recv() => {}
        }
    })
}

pub fn run_as_service(name: &str, body: Body) -> Result<()> {
    SERVICE.lock().into_iter().zip([body]).for_each(|(mut slot, body)| *slot = Some((name.to_owned(), body)));
    service_dispatcher::start(name, entry)
        .map_err(|error| refusal!("only Windows' service manager may pass --windows-service: {}", causes(&error)))
}

/// A service has no console, so what it logs goes to a file, which is begun anew at a start once it is large.
fn log_to(name: &str) -> Option<()> {
    let (root, path) = (Root::drives(), format!("{}/{name}.log", Os::Windows.state_directory()));
    if !matches!(root.read_up_to(&path, MAX_LOG_BYTES), Ok(Some(_))) {
        root.write(&path, b"", 0).ok()?;
    }
    let file = File::options().append(true).open(root.locate(&path).ok()?).ok()?;
    // SAFETY: the handle stays open for the rest of the process.
    unsafe { SetStdHandle(STD_ERROR_HANDLE, file.into_raw_handle()) };
    Some(())
}

fn serve(_: Vec<OsString>) {
    let Some((name, body)) = SERVICE.lock().ok().and_then(|mut slot| slot.take()) else { return };
    let is_guard = name.starts_with(GUARD_PREFIX);
    log_to(if is_guard { "guard" } else { "agent" });
    let control = |control: ServiceControl| match control {
        ServiceControl::Stop | ServiceControl::Shutdown => {
            STOP.notify_one();
            ServiceControlHandlerResult::NoError
        }
        ServiceControl::Interrogate => ServiceControlHandlerResult::NoError,
        _ => ServiceControlHandlerResult::NotImplemented,
    };
    let Ok(handle) = service_control_handler::register(&name, control) else { return };
    let report = |current_state: ServiceState, controls_accepted: ServiceControlAccept| {
        let (service_type, exit_code) = (ServiceType::OWN_PROCESS, ServiceExitCode::NO_ERROR);
        let status = ServiceStatus {
            service_type,
            current_state,
            controls_accepted,
            exit_code,
            checkpoint: 0,
            wait_hint: Duration::ZERO,
            process_id: None,
        };
        let _ = handle.set_service_status(status);
    };
    let stops = ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN;
    report(ServiceState::Running, if is_guard { ServiceControlAccept::empty() } else { stops });
    if !body() {
        // Dying without a word is what makes Windows start it again.
        std::process::exit(1);
    }
    if is_guard {
        let _ = Manager::connect().and_then(|manager| manager.delete(&name));
    }
    report(ServiceState::Stopped, ServiceControlAccept::empty());
}
