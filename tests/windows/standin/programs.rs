use std::os::windows::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use windows_service::service::{
    ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{self, ServiceControlHandlerResult};
use windows_service::{define_windows_service, service_dispatcher};

use crate::kubelet;

static STOP: AtomicBool = AtomicBool::new(false);

define_windows_service!(entry, serve);

pub fn flag(name: &str) -> Option<String> {
    std::env::args()
        .rev()
        .find_map(|word| Some(word.trim_start_matches('-').strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

fn role() -> String {
    std::env::current_exe().unwrap().file_stem().unwrap().to_str().unwrap().to_lowercase()
}

pub fn log() -> Option<std::fs::File> {
    std::fs::File::options().create(true).append(true).open(flag("log-file")?).ok()
}

fn exit_with(command: &mut Command) -> ! {
    std::process::exit(command.status().unwrap().code().unwrap())
}

pub fn run() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match role().as_str() {
        "kubelet" if words == ["--version"] => println!("Kubernetes v1.24.3"),
        "kubelet" if flag("exit-on-lock-contention").is_some() => kubelet::judge(),
        "kubelet" if !words.contains(&"--windows-service".to_owned()) => kubelet::run(),
        "kube-log-runner" => exit_with(Command::new(&words[1]).args(&words[2..]).stderr(log().unwrap())),
        // What the tests' start script would do.
        "powershell" => {
            let flags = std::fs::read_to_string(r"C:\k\kubeadm-flags.env").unwrap();
            exit_with(
                Command::new(r"C:\k\kubelet.exe")
                    .raw_arg(flags.split('"').nth(1).unwrap())
                    .arg("--hostname-override=w1"),
            )
        }
        _ => service_dispatcher::start("standin", entry).unwrap(),
    }
}

fn start_application() -> Child {
    let parameter = |name: &str| {
        let key = r"HKLM\SYSTEM\CurrentControlSet\Services\kubelet\Parameters";
        let output = Command::new("reg").args(["query", key, "/v", name]).output().unwrap().stdout;
        String::from_utf8(output).unwrap().split_once("_SZ").unwrap().1.trim().to_owned()
    };
    Command::new(parameter("Application")).raw_arg(parameter("AppParameters")).spawn().unwrap()
}

fn serve(_: Vec<std::ffi::OsString>) {
    let handle = service_control_handler::register("standin", |control| {
        STOP.fetch_or(control == ServiceControl::Stop, Ordering::SeqCst);
        ServiceControlHandlerResult::NoError
    });
    let report = |current_state| {
        let status = ServiceStatus {
            service_type: ServiceType::OWN_PROCESS,
            current_state,
            controls_accepted: ServiceControlAccept::STOP,
            exit_code: ServiceExitCode::NO_ERROR,
            checkpoint: 0,
            wait_hint: Duration::ZERO,
            process_id: None,
        };
        handle.as_ref().unwrap().set_service_status(status).unwrap();
    };
    // As the real kubelet does, it says so before it has looked at its settings.
    report(ServiceState::Running);
    let mut child = (role() == "nssm").then(start_application);
    if role() == "kubelet" {
        std::thread::spawn(kubelet::run);
    }
    while !STOP.load(Ordering::SeqCst) {
        std::thread::sleep(Duration::from_millis(200));
        if flag("crash").is_some() || child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_some()) {
            std::process::exit(1);
        }
    }
    // This leaves a script's kubelet behind, as NSSM may.
    child.iter_mut().for_each(|child| child.kill().unwrap());
    report(ServiceState::Stopped);
}
