//! What a kubelet wrote to its log file during one run. Its lines carry no year and no zone, so the file's
//! length at each start tells the runs apart.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::time::SystemTime;

const MAX_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Tail {
    /// The file, its length, and the time, at the last start.
    start: Option<(String, u64, SystemTime)>,
    /// When the run before that began, and what it wrote.
    previous: Option<(SystemTime, String)>,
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
    /// Call this just before the kubelet starts, with the file that it will write to.
    pub fn mark(&mut self, path: String, now: SystemTime) {
        self.previous =
            self.start.as_ref().map(|(path, offset, began)| (*began, since(path, *offset).unwrap_or_default()));
        let length = std::fs::metadata(&path).map_or(0, |metadata| metadata.len());
        self.start = Some((path, length, now));
    }

    /// The log of the last run that had begun by `to`, after that of the run before if it began since `from`.
    pub fn between(&self, from: SystemTime, to: SystemTime) -> String {
        let last = self.start.as_ref().filter(|(.., began)| *began <= to);
        let last = last.map(|(path, offset, _)| since(path, *offset).unwrap_or_default());
        let previous = self.previous.as_ref().filter(|(began, _)| last.is_none() || *began >= from);
        previous.map(|(_, text)| text.clone()).unwrap_or_default() + &last.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_runs_last_words_are_found_however_soon_the_next_run_begins() {
        let (mut file, mut tail) = (tempfile::NamedTempFile::new().unwrap(), Tail::default());
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        for (second, line) in [(1, "old"), (11, "dying"), (12, "revived")] {
            tail.mark(file.path().to_str().unwrap().to_owned(), at(second));
            writeln!(file, "{line}").unwrap();
        }
        assert_eq!(tail.between(at(10), at(11)), "dying\n");
        assert_eq!(tail.between(at(10), at(13)), "dying\nrevived\n");
        assert_eq!(tail.between(at(12), at(13)), "revived\n");
    }
}
