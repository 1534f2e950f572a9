//! Waits for another program within limits on time and memory.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Child;
use tokio::time::timeout;

use crate::kubelet::trial::{DROP_INS, Trial};

/// Of each stream, from its end, where a log has its news.
const KEPT: usize = 1 << 20;
pub const FOR_A_TRIAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// It cannot be run here.
    Unavailable,
    /// It may answer when the node is less busy.
    TooSlow,
}

impl From<io::Error> for NoAnswer {
    fn from(error: io::Error) -> Self {
        tracing::warn!("cannot run one of the node's programs: {error}");
        Self::Unavailable
    }
}

pub struct Ended {
    pub succeeded: bool,
    pub output: String,
    errors: String,
}

impl Ended {
    /// Its errors first.
    pub fn all(self) -> String {
        self.errors + &self.output
    }
}

pub fn spawn(mut command: Command) -> io::Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    tokio::process::Command::from(command).kill_on_drop(true).spawn()
}

async fn tail(stream: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut kept = Vec::new();
    if let Some(mut stream) = stream {
        while (&mut stream).take(KEPT as u64).read_to_end(&mut kept).await? > 0 {
            kept.drain(..kept.len().saturating_sub(KEPT));
        }
    }
    Ok(String::from_utf8_lossy(&kept).into_owned())
}

pub async fn finish(mut child: Child, time_limit: Duration) -> Result<Ended, NoAnswer> {
    let all = async { tokio::try_join!(tail(child.stdout.take()), tail(child.stderr.take()), child.wait()) };
    let (output, errors, status) = timeout(time_limit, all).await.map_err(|_| NoAnswer::TooSlow)??;
    Ok(Ended { succeeded: status.success(), output, errors })
}

/// Makes `directory` with the trial's files in it, and returns all that it made.
pub fn lay_out(trial: &Trial, directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut made = vec![directory.to_owned(), directory.join(DROP_INS)];
    made.iter().try_for_each(std::fs::create_dir)?;
    for file in &trial.files {
        let path = directory.join(&file.name);
        std::fs::write(&path, &file.content)?;
        made.push(path);
    }
    Ok(made)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_end_of_a_long_log_is_kept() {
        let log = tokio::io::repeat(b'a').take(20 << 20).chain(&b"last words"[..]);
        let kept = tail(Some(log)).await.unwrap();
        assert!(kept.len() == KEPT && kept.ends_with("alast words"));
    }
}
