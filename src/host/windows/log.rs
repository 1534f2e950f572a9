//! What a kubelet wrote to its log file during one run. Its lines carry no year and no zone, so the file's
//! length at each start tells the runs apart.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::time::SystemTime;

use crate::kubelet::launch::Launch;

const MAX_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Tail {
    /// The file, its length, and the time, at the last start.
    start: Option<(String, u64, SystemTime)>,
    /// What the run before that wrote.
    previous: String,
}

fn since(path: &str, offset: u64) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    // A file that has shrunk was begun anew.
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_BYTES).max(if length < offset { 0 } else { offset })))?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Tail {
    /// Call this just before the kubelet starts.
    pub fn mark(&mut self, launch: &Launch) {
        self.previous = self.until(SystemTime::now());
        let path = launch.log_file.as_deref().map(|path| launch.os.native(path)).unwrap_or_default();
        let length = std::fs::metadata(&path).map_or(0, |metadata| metadata.len());
        self.start = Some((path, length, SystemTime::now()));
    }

    /// The log of the last run that had begun by then.
    pub fn until(&self, moment: SystemTime) -> String {
        match &self.start {
            Some((path, offset, began)) if *began <= moment => since(path, *offset).unwrap_or_default(),
            _ => self.previous.clone(),
        }
    }
}
