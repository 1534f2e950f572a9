//! Talks to systemd about one unit, over D-Bus.

use std::time::Duration;

use rustix::process::Signal;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use zbus::connection::Builder;
use zbus::wire::DynamicType;
use zbus::{Connection, Message, OwnedObjectPath, OwnedVariant, Variant};

use super::{LocalMachine, POLL};
use crate::error::{Error, Result, io_error};
use crate::host::root::Root;
use crate::plan::services::ENV;

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const BUS: &str = "/run/dbus/system_bus_socket";
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Unit {
    connection: Connection,
    name: String,
    path: String,
}

type Properties<'a> = Vec<(&'static str, Variant<'a>)>;

/// A service that has no unit file.
pub struct Transient<'a> {
    pub description: &'a str,
    /// Words that need no quotes.
    pub command: &'a [&'a str],
    /// If not, it is started again until it succeeds.
    pub once: bool,
}

impl Transient<'_> {
    fn properties(&self) -> Properties<'_> {
        let command = vec![(ENV, [&[ENV], self.command].concat(), false)];
        let mut properties = vec![("Description", self.description.into()), ("ExecStart", command.into())];
        if self.once {
            properties.push(("Type", "oneshot".into()));
        } else {
            properties.extend([
                ("Restart", "on-failure".into()),
                ("RestartUSec", 5_000_000_u64.into()),
                ("OOMScoreAdjust", (-999_i32).into()),
                ("SyslogIdentifier", "nodeconfig".into()),
            ]);
        }
        properties
    }

    /// The same as a file, for one that is started again. systemd 219 takes none of those properties over D-Bus.
    pub fn unit_text(&self) -> String {
        format!(
            "# Written by nodeconfig, for the time of one change.
[Unit]
Description={}

[Service]
ExecStart={ENV} {}
Restart=on-failure
RestartSec=5
OOMScoreAdjust=-999
SyslogIdentifier=nodeconfig
",
            self.description,
            self.command.join(" ")
        )
    }
}

fn failed(what: &str, error: impl std::fmt::Display) -> Error {
    let next = match error.to_string().contains("SELinux") {
        true => "let nodeconfig's domain manage services, or run the agent on the host with `nodeconfig agent install`",
        false => "check `systemctl status` on the node",
    };
    io_error!("systemd failed to answer {what}: {error}; {next}")
}

impl LocalMachine {
    pub(super) async fn unit(&self, name: &str) -> Result<Unit> {
        let open = self.bus.borrow().clone().filter(|connection| !connection.is_closed());
        let connection = match open {
            Some(connection) => connection,
            None => connect(&self.root).await?,
        };
        self.bus.replace(Some(connection.clone()));
        let escape =
            |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("_{byte:02x}") };
        let path = format!("{MANAGER_PATH}/unit/{}", name.bytes().map(escape).collect::<String>());
        Ok(Unit { connection, name: name.to_owned(), path })
    }
}

async fn connect(root: &Root) -> Result<Connection> {
    let socket = root.locate(BUS)?;
    let connect = async {
        Builder::unix_stream(std::os::unix::net::UnixStream::connect(socket)?)
            .method_timeout(CALL_TIMEOUT)
            .build()
            .await
    };
    let answer = timeout(Duration::from_secs(20), connect).await.map_err(|error| error.to_string());
    let connection = answer.and_then(|connection| connection.map_err(|error| error.to_string()));
    connection
        .map_err(|error| io_error!("cannot reach systemd on the system bus, {BUS}: {error}; check that D-Bus runs"))
}

impl Unit {
    async fn call(&self, method: &str, body: &(impl Serialize + DynamicType)) -> Result<Message> {
        let interface = format!("{SYSTEMD}.Manager");
        let reply = self.connection.call_method(Some(SYSTEMD), MANAGER_PATH, Some(interface), method, body);
        reply.await.map_err(|error| failed(method, error))
    }

    async fn property<T: TryFrom<OwnedVariant>>(&self, interface: &str, name: &str) -> Result<T> {
        let body = (format!("{SYSTEMD}.{interface}"), name);
        let properties = Some("org.freedesktop.DBus.Properties");
        let reply = self.connection.call_method(Some(SYSTEMD), self.path.as_str(), properties, "Get", &body).await;
        let value: OwnedVariant =
            reply.and_then(|reply| reply.body().deserialize()).map_err(|error| failed(name, error))?;
        T::try_from(value).map_err(|_| failed(name, "its answer has an unexpected type"))
    }

    /// Zero if there is none.
    pub async fn main_pid(&self) -> Result<u32> {
        self.property("Service", "MainPID").await
    }

    /// Changes each time that systemd starts the main process. Zero while `ExecStartPre=` runs.
    pub async fn last_start(&self) -> Result<u64> {
        self.property("Service", "ExecMainStartTimestampMonotonic").await
    }

    pub async fn is_inactive(&self) -> Result<bool> {
        Ok(self.property::<String>("Unit", "ActiveState").await? == "inactive")
    }

    /// Whether it counts as active after its command has ended, as one does that starts a detached container.
    pub async fn has_run_once(&self) -> Result<bool> {
        Ok(self.property::<String>("Unit", "SubState").await? == "exited")
    }

    pub async fn has_job(&self) -> Result<bool> {
        Ok(self.property::<(u32, OwnedObjectPath)>("Unit", "Job").await?.0 != 0)
    }

    /// The units that stop when this one does.
    pub async fn bound_units(&self) -> Vec<String> {
        let lists = ["RequiredBy", "BoundBy", "ConsistsOf"].map(|name| self.property::<Vec<String>>("Unit", name));
        futures::future::join_all(lists).await.into_iter().flatten().flatten().collect()
    }

    pub async fn needs_reload(&self) -> Result<bool> {
        self.property("Unit", "NeedDaemonReload").await
    }

    pub async fn reload_manager(&self) -> Result<()> {
        self.call("Reload", &()).await.map(drop)
    }

    /// Has its main process read its files again. One that does not run will when it starts.
    pub async fn hang_up(&self) {
        let _ = self.call("KillUnit", &(&self.name, "main", Signal::HUP.as_raw())).await;
    }

    /// Queues the start and returns.
    pub async fn start(&self) -> Result<()> {
        self.reset_failure().await;
        self.call("StartUnit", &(&self.name, "replace")).await.map(drop)
    }

    /// Queues the restart and returns.
    pub async fn restart(&self) -> Result<()> {
        // A crash loop may have used up the start limit.
        self.reset_failure().await;
        self.call("RestartUnit", &(&self.name, "replace")).await.map(drop)
    }

    /// Queues the start of a service that has no unit file, and that systemd forgets once it has ended well.
    pub async fn start_transient(&self, service: &Transient<'_>) -> Result<()> {
        self.create(service.properties(), Vec::new()).await
    }

    /// Starts this timer, which starts the service of the same name so long after boot.
    pub async fn start_timer(&self, service: &Transient<'_>, after_boot: Duration) -> Result<()> {
        // A reload would set a relative timer back.
        let at = u64::try_from(after_boot.as_micros()).unwrap_or_default();
        let timer: Properties = vec![
            ("TimersMonotonic", vec![("OnBootSec", at)].into()),
            ("AccuracyUSec", 100_000_u64.into()),
            ("RemainAfterElapse", false.into()),
        ];
        self.create(timer, vec![(&self.name.replace(".timer", ".service"), service.properties())]).await
    }

    async fn create(&self, own: Properties<'_>, others: Vec<(&str, Properties<'_>)>) -> Result<()> {
        self.call("StartTransientUnit", &(&self.name, "fail", own, others)).await.map(drop)
    }

    pub async fn reset_failure(&self) {
        // This fails for a unit that never ran.
        let _ = self.call("ResetFailedUnit", &(&self.name,)).await;
    }

    /// Waits until what was queued for it is done.
    pub async fn settle(&self) -> Result<()> {
        while self.has_job().await? {
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Queues the stop and returns.
    pub async fn stop(&self) -> Result<()> {
        self.call("StopUnit", &(&self.name, "replace")).await.map(drop)
    }

    pub async fn enable(&self) -> Result<()> {
        self.call("EnableUnitFiles", &(vec![&self.name], false, true)).await.map(drop)
    }

    pub async fn disable(&self) -> Result<()> {
        self.call("DisableUnitFiles", &(vec![&self.name], false)).await.map(drop)
    }
}
