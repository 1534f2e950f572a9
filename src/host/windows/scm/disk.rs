//! A live Windows node in the form of a Windows tree: its drives, and each service as an export of the
//! values that concern nodeconfig. So plans, the journal and rollback treat a service like any file.

use std::time::{Duration, SystemTime};

use super::manager::{ServiceManager, failed};
use crate::api::service::Download;
use crate::error::{Result, refusal};
use crate::files::{Entry, Files, Os};
use crate::host::root::Disk;
use crate::launch::windows::registry::{self, Data, Export};
use crate::launch::windows::registry::{
    ACCOUNT, APP_DIRECTORY, APP_PARAMETERS, APP_STDERR, APPLICATION, IMAGE_PATH, START,
};
use crate::text::Encoding;

const SHOWN: [&str; 7] = [START, IMAGE_PATH, ACCOUNT, APPLICATION, APP_PARAMETERS, APP_DIRECTORY, APP_STDERR];

pub struct ServiceDisk<D, M> {
    pub drives: D,
    pub manager: M,
}

impl<D, M: ServiceManager> ServiceDisk<D, M> {
    fn exists(&self, service: &str) -> Result<bool> {
        Ok(self.manager.state(service).map_err(failed("query", service))?.is_some())
    }

    fn export(&self, service: &str) -> Result<Option<Vec<u8>>> {
        if !self.exists(service)? {
            return Ok(None);
        }
        let mut values = Vec::new();
        for name in SHOWN {
            values.extend(self.manager.value(service, name).map_err(failed("read", service))?.map(|data| (name, data)));
        }
        Ok(Some(registry::render(service, &values).into_bytes()))
    }

    /// Sets only what differs, so the service keeps its account, dependencies and failure actions.
    fn import(&self, service: &str, content: &[u8]) -> Result<()> {
        let unreadable = || refusal!("the definition of the service {service} is damaged; check the journal");
        let (text, _) = Encoding::decode(content).ok_or_else(unreadable)?;
        let export = Export::parse(&text).map_err(|_| unreadable())?;
        if !self.exists(service)? {
            let line = export.text(IMAGE_PATH).ok_or_else(unreadable)?;
            return self.manager.create(service, line).map_err(failed("create", service));
        }
        for name in [IMAGE_PATH, APP_PARAMETERS, START, ACCOUNT] {
            // Any other account would need its password.
            let can_be_set = |data: &&Data| name != ACCOUNT || **data == Data::Text(registry::LOCAL_SYSTEM.to_owned());
            let now = self.manager.value(service, name).map_err(failed("read", service))?;
            if let Some(data) = export.get(name).filter(can_be_set).filter(|data| now.as_ref() != Some(data)) {
                self.manager.set_value(service, name, data).map_err(failed("change", service))?;
            }
        }
        Ok(())
    }
}

impl<D: Files, M: ServiceManager> Files for ServiceDisk<D, M> {
    fn os(&self) -> Os {
        Os::Windows
    }

    fn resolve(&self, path: &str) -> Result<String> {
        registry::service_of(path).map_or_else(|| self.drives.resolve(path), |service| Ok(registry::path(&service)))
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        registry::service_of(path).map_or_else(|| self.drives.read(path), |service| self.export(&service))
    }

    fn read_up_to(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        self.drives.read_up_to(path, limit)
    }

    fn changed_at(&self, path: &str) -> Option<SystemTime> {
        self.drives.changed_at(path)
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        if path == registry::DIRECTORY { Ok(Some(Vec::new())) } else { self.drives.list(path) }
    }
}

impl<D: Disk, M: ServiceManager> Disk for ServiceDisk<D, M> {
    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        registry::service_of(path)
            .map_or_else(|| self.drives.write(path, content, mode), |service| self.import(&service, content))
    }

    fn overwrite(&self, path: &str, content: &[u8]) -> Result<()> {
        registry::service_of(path)
            .map_or_else(|| self.drives.overwrite(path, content), |service| self.import(&service, content))
    }

    fn remove(&self, path: &str) -> Result<()> {
        match registry::service_of(path) {
            Some(service) if self.exists(&service)? => {
                self.manager.delete(&service).map_err(failed("delete", &service))
            }
            Some(_) => Ok(()),
            None => self.drives.remove(path),
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.drives.rename(from, to)
    }

    fn sync(&self, path: &str) {
        self.drives.sync(path);
    }

    fn prune(&self, path: &str) {
        self.drives.prune(path);
    }

    fn try_lock(&self, path: &str) -> Result<Option<Box<dyn Send>>> {
        self.drives.try_lock(path)
    }

    async fn fetch(&self, download: &Download, time_limit: Duration) -> Result<()> {
        self.drives.fetch(download, time_limit).await
    }

    fn forget_programs(&self) {
        self.drives.forget_programs();
    }
}
