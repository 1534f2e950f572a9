//! The real Service Control Manager, and the registry keys behind it.

use std::io;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::System::Registry::*;
use windows_sys::Win32::System::Services::*;

use super::process;
use super::scm::manager::{ServiceManager, State};
use super::sys::{self, check, narrow, status, wide};
use crate::launch::windows::registry::RESTART_DELAY;
use crate::launch::windows::registry::{ACCOUNT, Data, IMAGE_PATH, SERVICES_KEY, START};

/// A handle on the manager or on one service.
pub struct Manager(SC_HANDLE);

impl Drop for Manager {
    fn drop(&mut self) {
        // SAFETY: it is open, and closed only here.
        unsafe { CloseServiceHandle(self.0) };
    }
}

pub struct Key(pub HKEY);

impl Key {
    /// `path` is empty for the key of all services, or begins with a backslash.
    pub fn open(path: &str, access: u32) -> io::Result<Self> {
        let mut key = null_mut();
        // SAFETY: the name ends in a NUL.
        status(unsafe {
            RegOpenKeyExW(HKEY_LOCAL_MACHINE, wide(format!("{SERVICES_KEY}{path}")).as_ptr(), 0, access, &mut key)
        })?;
        Ok(Self(key))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: it is open, and closed only here.
        unsafe { RegCloseKey(self.0) };
    }
}

/// The registry reaches the disk lazily, and the journal may be closed a moment from now.
fn flush() -> io::Result<()> {
    // SAFETY: the key is open.
    status(unsafe { RegFlushKey(Key::open("", KEY_QUERY_VALUE)?.0) })
}

/// The subkey and the name of a service's value.
fn locate<'a>(service: &str, name: &'a str) -> (String, &'a str) {
    name.rsplit_once('\\').map_or((format!(r"\{service}"), name), |(key, name)| (format!(r"\{service}\{key}"), name))
}

fn handle(raw: SC_HANDLE) -> io::Result<Manager> {
    if raw.is_null() { Err(io::Error::last_os_error()) } else { Ok(Manager(raw)) }
}

impl Manager {
    pub fn connect() -> io::Result<Self> {
        // SAFETY: null names this machine and its active database.
        handle(unsafe { OpenSCManagerW(null(), null(), SC_MANAGER_CONNECT | SC_MANAGER_CREATE_SERVICE) })
    }

    fn open(&self, service: &str, access: u32) -> io::Result<Self> {
        // SAFETY: the handle is open, and the name ends in a NUL.
        handle(unsafe { OpenServiceW(self.0, wide(service).as_ptr(), access) })
    }

    /// Null leaves a setting as it is.
    fn change(&self, service: &str, start: u32, image: *const u16, account: *const u16) -> io::Result<()> {
        let (service, keep, empty) = (self.open(service, SERVICE_CHANGE_CONFIG)?, SERVICE_NO_CHANGE, wide(""));
        let password = if account.is_null() { null() } else { empty.as_ptr() };
        // SAFETY: the handle is open, and each text is null or ends in a NUL.
        check(unsafe {
            ChangeServiceConfigW(
                service.0,
                keep,
                start,
                keep,
                image,
                null(),
                null_mut(),
                null(),
                account,
                password,
                null(),
            )
        })
    }
}

impl ServiceManager for Manager {
    fn state(&self, service: &str) -> io::Result<Option<State>> {
        let opened = match self.open(service, SERVICE_QUERY_STATUS) {
            Err(error) if sys::is(&error, &[ERROR_SERVICE_DOES_NOT_EXIST, ERROR_SERVICE_MARKED_FOR_DELETE]) => {
                return Ok(None);
            }
            opened => opened?,
        };
        let (mut it, length, mut needed) =
            (SERVICE_STATUS_PROCESS::default(), size_of::<SERVICE_STATUS_PROCESS>() as u32, 0);
        // SAFETY: the handle is open, and the buffer is of the type that this level fills.
        check(unsafe {
            QueryServiceStatusEx(opened.0, SC_STATUS_PROCESS_INFO, (&raw mut it).cast(), length, &mut needed)
        })?;
        Ok(match it.dwCurrentState {
            // It lingers for as long as anyone has it open.
            SERVICE_STOPPED if self.value(service, "DeleteFlag")? == Some(Data::Number(1)) => None,
            SERVICE_STOPPED if [NO_ERROR, ERROR_SERVICE_NEVER_STARTED].contains(&it.dwWin32ExitCode) => {
                Some(State::Stopped)
            }
            SERVICE_STOPPED => Some(State::Dead),
            SERVICE_RUNNING => Some(State::Running(it.dwProcessId)),
            SERVICE_PAUSED => Some(State::Paused(it.dwProcessId)),
            _ => Some(State::Pending(it.dwProcessId)),
        })
    }

    fn value(&self, service: &str, name: &str) -> io::Result<Option<Data>> {
        // A command line has at most 32,767 characters.
        let (mut data, mut length, mut kind) = (vec![0_u16; 1 << 15], 1 << 16, 0);
        let (key, name) = locate(service, name);
        let read = Key::open(&key, KEY_QUERY_VALUE).and_then(|key| {
            // SAFETY: the key is open, the name ends in a NUL, and the length is the buffer's.
            status(unsafe {
                RegQueryValueExW(key.0, wide(name).as_ptr(), null(), &mut kind, data.as_mut_ptr().cast(), &mut length)
            })
        });
        match (read, kind, &data[..]) {
            (Err(error), ..) if sys::is(&error, &[ERROR_FILE_NOT_FOUND, ERROR_KEY_DELETED]) => Ok(None),
            (Err(error), ..) => Err(error),
            (_, REG_SZ | REG_EXPAND_SZ, _) => Ok(Some(Data::Text(narrow(&data)))),
            (_, REG_DWORD, [low, high, ..]) => Ok(Some(Data::Number(u32::from(*high) << 16 | u32::from(*low)))),
            _ => Ok(None),
        }
    }

    fn set_value(&self, service: &str, name: &str, data: &Data) -> io::Result<()> {
        match (name, data) {
            (IMAGE_PATH, Data::Text(line)) => self.change(service, SERVICE_NO_CHANGE, wide(line).as_ptr(), null())?,
            (ACCOUNT, Data::Text(account)) => {
                self.change(service, SERVICE_NO_CHANGE, null(), wide(account).as_ptr())?
            }
            (START, Data::Number(start)) => self.change(service, *start, null(), null())?,
            (_, Data::Text(text)) => {
                let ((key, name), text) = (locate(service, name), wide(text));
                let (key, length) = (Key::open(&key, KEY_SET_VALUE)?, 2 * text.len() as u32);
                // SAFETY: the key is open, the name ends in a NUL, and the length is the text's.
                status(unsafe {
                    RegSetValueExW(key.0, wide(name).as_ptr(), 0, REG_EXPAND_SZ, text.as_ptr().cast(), length)
                })?;
            }
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        }
        flush()
    }

    fn create(&self, service: &str, command_line: &str) -> io::Result<()> {
        let (name, line) = (wide(service), wide(command_line));
        let mut restart = SC_ACTION { Type: SC_ACTION_RESTART, Delay: RESTART_DELAY };
        let actions = SERVICE_FAILURE_ACTIONSW {
            dwResetPeriod: 86_400,
            cActions: 1,
            lpsaActions: &mut restart,
            ..Default::default()
        };
        let also_on_errors = SERVICE_FAILURE_ACTIONS_FLAG { fFailureActionsOnNonCrashFailures: 1 };
        let (kind, start, errors) = (SERVICE_WIN32_OWN_PROCESS, SERVICE_AUTO_START, SERVICE_ERROR_NORMAL);
        // SAFETY: each text is null or ends in a NUL, and each structure is the one that its level reads.
        unsafe {
            let created = handle(CreateServiceW(
                self.0,
                name.as_ptr(),
                name.as_ptr(),
                SERVICE_ALL_ACCESS,
                kind,
                start,
                errors,
                line.as_ptr(),
                null(),
                null_mut(),
                null(),
                null(),
                null(),
            ))?;
            check(ChangeServiceConfig2W(created.0, SERVICE_CONFIG_FAILURE_ACTIONS, (&raw const actions).cast()))?;
            ChangeServiceConfig2W(created.0, SERVICE_CONFIG_FAILURE_ACTIONS_FLAG, (&raw const also_on_errors).cast());
        }
        flush()
    }

    fn delete(&self, service: &str) -> io::Result<()> {
        // SAFETY: the handle is open.
        match self.open(service, SERVICE_ALL_ACCESS).and_then(|service| check(unsafe { DeleteService(service.0) })) {
            Err(error) if !sys::is(&error, &[ERROR_SERVICE_MARKED_FOR_DELETE]) => Err(error),
            _ => flush(),
        }
    }

    fn start(&self, service: &str) -> io::Result<bool> {
        let service = self.open(service, SERVICE_START)?;
        // SAFETY: the handle is open, and there are no arguments.
        match check(unsafe { StartServiceW(service.0, 0, null()) }) {
            Err(error) if sys::is(&error, &[ERROR_SERVICE_REQUEST_TIMEOUT, ERROR_PROCESS_ABORTED]) => Ok(false),
            Err(error) if !sys::is(&error, &[ERROR_SERVICE_ALREADY_RUNNING]) => Err(error),
            _ => Ok(true),
        }
    }

    fn stop(&self, service: &str) -> io::Result<()> {
        let (service, mut last) = (self.open(service, SERVICE_STOP)?, SERVICE_STATUS::default());
        // SAFETY: the handle is open.
        check(unsafe { ControlService(service.0, SERVICE_CONTROL_STOP, &mut last) })
    }

    fn dependents(&self, service: &str) -> io::Result<Vec<String>> {
        // The most that Windows returns. The entries come first, and point at their names behind them.
        const BYTES: usize = 64_000;
        let service = self.open(service, SERVICE_ENUMERATE_DEPENDENTS)?;
        let mut entries = vec![ENUM_SERVICE_STATUSW::default(); BYTES.div_ceil(size_of::<ENUM_SERVICE_STATUSW>())];
        let (mut needed, mut count) = (0, 0);
        // SAFETY: the buffer holds that many bytes, and each name in it ends in a NUL.
        unsafe {
            check(EnumDependentServicesW(
                service.0,
                SERVICE_ACTIVE,
                entries.as_mut_ptr(),
                BYTES as u32,
                &mut needed,
                &mut count,
            ))?;
            let name =
                |start: *const u16| (0..).map(|at| *start.add(at)).take_while(|unit| *unit != 0).collect::<Vec<_>>();
            Ok(entries.iter().take(count as usize).map(|entry| narrow(&name(entry.lpServiceName))).collect())
        }
    }

    fn is_alive(&self, pid: u32) -> bool {
        process::instance(pid).is_some()
    }

    fn terminate(&self, pid: u32) {
        process::terminate(pid);
    }
}
