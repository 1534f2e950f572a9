//! Programs, which are read and written by their checksums. For as long as a change is open, a store
//! beside the journal holds those that it brings and those that it replaces.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use ring::digest::{Context, SHA256};
use ureq::tls::{Certificate, PemItem, parse_pem};

use super::{Disk, Root, failed, is_absent, os, with_retries};
use crate::api::service::Download;
use crate::error::{Result, refusal, refuse};
use crate::files::{Files, Os};
use crate::host::download;
use crate::text::hexadecimal;

const BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

pub fn checksum_of(path: &Path) -> io::Result<String> {
    let (mut file, mut digest, mut buffer) =
        (with_retries(|| File::open(path))?, Context::new(&SHA256), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hexadecimal(digest.finish().as_ref())),
            count => digest.update(buffer.get(..count).unwrap_or_default()),
        }
    }
}

impl Root {
    fn store(&self) -> String {
        format!("{}/programs", self.os().state_directory())
    }

    fn stored(&self, checksum: &str) -> Result<String> {
        self.resolve(&format!("{}/{checksum}", self.store()))
    }

    /// The agent asks every few seconds, so the answer lasts until the file changes.
    pub(super) fn checksum(&self, resolved: &str) -> Result<Option<String>> {
        let place = self.place(resolved);
        let stamp = match fs::metadata(&place) {
            Ok(metadata) if metadata.is_file() => (os::changed_at(&metadata), metadata.len()),
            Ok(_) => refuse!("{}: is not a regular file; choose another path", place.display()),
            Err(error) if is_absent(&error) => return Ok(None),
            Err(error) => return Err(failed(resolved, "read", &error)),
        };
        if let Some((_, known)) = self.checksums.borrow().get(resolved).filter(|(old, _)| *old == stamp) {
            return Ok(Some(known.clone()));
        }
        let checksum = checksum_of(&place).map_err(|error| failed(resolved, "read", &error))?;
        self.checksums.borrow_mut().insert(resolved.to_owned(), (stamp, checksum.clone()));
        Ok(Some(checksum))
    }

    /// Keeps the program that is there, for a rollback.
    pub(super) fn set_aside(&self, resolved: &str) -> Result<()> {
        let Some(checksum) = self.checksum(resolved)? else { return Ok(()) };
        self.checksums.borrow_mut().remove(resolved);
        let stored = self.stored(&checksum)?;
        if self.place(&stored).exists() {
            return Ok(());
        }
        let copy = with_retries(|| File::open(self.place(resolved))).and_then(|old| self.replace(&stored, old, 0o600));
        copy.map_err(|error| failed(&stored, "write", &error))
    }

    pub(super) fn put_program(&self, resolved: &str, checksum: &[u8], mode: u32) -> Result<()> {
        let stored = self.stored(&String::from_utf8_lossy(checksum))?;
        self.require_trusted(&stored)?;
        let program =
            with_retries(|| File::open(self.place(&stored))).map_err(|error| failed(&stored, "read", &error))?;
        self.set_aside(resolved)?;
        self.replace(resolved, program, mode).map_err(|error| failed(resolved, "write", &error))
    }

    /// In a pod, only the node's disk has any.
    fn authorities(&self) -> Vec<Certificate<'static>> {
        let bundles = BUNDLES
            .iter()
            .filter(|_| self.os() == Os::Linux)
            .filter_map(|path| self.read_up_to(path, 16 << 20).ok()?);
        let on_the_node = bundles.flat_map(|bundle| parse_pem(&bundle).flatten().collect::<Vec<_>>());
        let on_the_node =
            on_the_node.filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None });
        let here = rustls_native_certs::load_native_certs().certs;
        on_the_node.chain(here.iter().map(|der| Certificate::from_der(der).to_owned())).collect()
    }

    pub(super) fn download(&self, download: &Download, time_limit: Duration) -> Result<()> {
        let (arriving, stored) = (self.stored("arriving")?, self.stored(&download.sha256)?);
        self.require_trusted(&stored)?;
        download::fetch(download, time_limit, self.authorities(), |body| self.replace(&arriving, body, 0o600))?;
        let found = checksum_of(&self.place(&arriving)).map_err(|error| failed(&arriving, "read", &error))?;
        if found != download.sha256 {
            return Err(refusal!(
                "the download has the sha256 {found}, not {}; check the URL and the checksum",
                download.sha256
            ));
        }
        with_retries(|| fs::rename(self.place(&arriving), self.place(&stored)))
            .map_err(|error| failed(&stored, "write", &error))
    }

    pub(super) fn empty_store(&self) {
        if let Ok(store) = self.locate(&self.store())
            && fs::remove_dir_all(store).err().is_none_or(|error| error.kind() != ErrorKind::NotFound)
        {
            self.prune(self.os().state_directory());
        }
    }
}
