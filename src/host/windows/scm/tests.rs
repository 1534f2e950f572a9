//! Dependencies and failure actions, which Wine lacks, on a fake service manager that has them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use super::control;
use super::disk::ServiceDisk;
use super::manager::{ServiceManager, State};
use crate::files::Files;
use crate::host::root::Disk;
use crate::launch::windows::registry::{ACCOUNT, Data, IMAGE_PATH, new_service};
use crate::testing::simulated::Simulated;

/// Each needs the one before it.
const CHAIN: [&str; 3] = ["kubelet", "hybrid-overlay", "kube-proxy"];

#[derive(Default)]
struct Fake {
    states: RefCell<BTreeMap<String, State>>,
    values: RefCell<BTreeMap<(String, String), Data>>,
    calls: RefCell<Vec<String>>,
    /// It ignores a request to stop. Once its process is ended, its failure actions bring it back one time.
    hung: Cell<Option<&'static str>>,
}

impl Fake {
    fn running() -> Self {
        let states = CHAIN.iter().zip(1..).map(|(name, pid)| ((*name).to_owned(), State::Running(pid))).collect();
        Self { states: RefCell::new(states), ..Self::default() }
    }

    fn set(&self, verb: &str, service: &str, state: State) {
        self.calls.borrow_mut().push(format!("{verb} {service}"));
        self.states.borrow_mut().insert(service.to_owned(), state);
    }
}

impl ServiceManager for Fake {
    fn state(&self, service: &str) -> io::Result<Option<State>> {
        Ok(self.states.borrow().get(service).copied())
    }

    fn value(&self, service: &str, name: &str) -> io::Result<Option<Data>> {
        Ok(self.values.borrow().get(&(service.to_owned(), name.to_owned())).cloned())
    }

    fn set_value(&self, service: &str, name: &str, data: &Data) -> io::Result<()> {
        self.calls.borrow_mut().push(format!("set {name}"));
        self.values.borrow_mut().insert((service.to_owned(), name.to_owned()), data.clone());
        Ok(())
    }

    fn create(&self, service: &str, line: &str) -> io::Result<()> {
        self.set("create", service, State::Stopped);
        self.values
            .borrow_mut()
            .extend(new_service(line).map(|(name, data)| ((service.to_owned(), name.to_owned()), data)));
        Ok(())
    }

    fn delete(&self, service: &str) -> io::Result<()> {
        self.states.borrow_mut().remove(service);
        Ok(())
    }

    fn start(&self, service: &str) -> io::Result<bool> {
        self.set("start", service, State::Running(100 + self.calls.borrow().len() as u32));
        Ok(true)
    }

    fn stop(&self, service: &str) -> io::Result<()> {
        match self.state(service)? {
            _ if !self.dependents(service)?.is_empty() => {
                return Err(io::Error::other("dependent services are running"));
            }
            Some(State::Running(pid)) if self.hung.get() == Some(service) => {
                self.set("ask", service, State::Pending(pid))
            }
            _ => self.set("stop", service, State::Stopped),
        }
        Ok(())
    }

    fn dependents(&self, service: &str) -> io::Result<Vec<String>> {
        let later = CHAIN.iter().rev().take_while(|name| **name != service).filter(|_| CHAIN.contains(&service));
        Ok(later.filter(|name| self.states.borrow()[**name] != State::Stopped).map(|name| (*name).to_owned()).collect())
    }

    fn is_alive(&self, pid: u32) -> bool {
        self.states.borrow().values().any(|state| [State::Running(pid), State::Pending(pid)].contains(state))
    }

    fn terminate(&self, _: u32) {
        self.set("revive", self.hung.take().unwrap(), State::Running(50));
    }
}

#[tokio::test(start_paused = true)]
async fn dependents_stop_before_what_they_need_and_are_listed_in_the_order_to_start() {
    let fake = Fake::running();
    assert_eq!(control::dependents(&fake, "kubelet").unwrap(), ["hybrid-overlay", "kube-proxy"]);
    control::stop(&fake, "kubelet").await.unwrap();
    assert_eq!(fake.calls.take(), ["stop kube-proxy", "stop hybrid-overlay", "stop kubelet"]);
    assert_eq!(control::dependents(&fake, "kubelet").unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_hangs_is_ended_and_stopped_again_when_its_failure_actions_revive_it() {
    let fake = Fake::running();
    fake.hung.set(Some("kube-proxy"));
    control::stop(&fake, "kubelet").await.unwrap();
    assert_eq!(
        fake.calls.take(),
        ["ask kube-proxy", "revive kube-proxy", "stop kube-proxy", "stop hybrid-overlay", "stop kubelet"]
    );
}

#[test]
fn a_new_command_line_is_the_only_thing_that_changes_about_a_service() {
    let disk = ServiceDisk { drives: Simulated::default(), manager: Fake::default() };
    disk.manager.create("kubelet", "kubelet.exe --v=1").unwrap();
    for (name, text) in
        [(ACCOUNT, r"DOMAIN\kubelet$"), ("DependOnService", "containerd"), ("FailureActions", "restart")]
    {
        disk.manager.set_value("kubelet", name, &Data::Text(text.to_owned())).unwrap();
    }
    let mut expected = disk.manager.values.borrow().clone();
    disk.manager.calls.take();
    let edited = disk.read_text("/services/Kubelet.reg").unwrap().unwrap().replace("--v=1", "--v=2");
    disk.write("/services/kubelet.reg", edited.as_bytes(), 0).unwrap();
    expected.insert(("kubelet".to_owned(), IMAGE_PATH.to_owned()), Data::Text("kubelet.exe --v=2".to_owned()));
    assert_eq!((disk.manager.calls.take(), disk.manager.values.take()), (vec!["set ImagePath".to_owned()], expected));
}
