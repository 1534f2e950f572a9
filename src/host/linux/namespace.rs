//! The files as another process sees them, through its entry in `/proc`.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::process;
use crate::error::{Result, io_error};
use crate::files::Files;
use crate::host::machine::Process;
use crate::host::root::Root;
use crate::plan::mounts::{self, DEVICE_PLUGINS, Inode, Kind, MountView};

pub const HOST: u32 = 1;
const STAT_TIMEOUT: Duration = Duration::from_secs(15);

pub fn root_of(pid: u32) -> Result<Root> {
    Root::open(&PathBuf::from(format!("/proc/{pid}/root")))
}

/// Whether the socket in `root` is served by this process, or by one that it may have started.
pub async fn serves_device_plugins(root: &Root, kubelet: &Process) -> bool {
    let Ok(socket) = root.locate(&format!("{DEVICE_PLUGINS}/kubelet.sock")) else { return false };
    let peer = tokio::net::UnixStream::connect(socket).await.and_then(|stream| stream.peer_cred());
    peer.ok().and_then(|peer| u32::try_from(peer.pid()?).ok()).is_some_and(|pid| process::is_no_older(pid, kubelet))
}

fn inode(root: &Root, path: &str, for_data: bool) -> Option<Inode> {
    let real = root.resolve(path).ok()?;
    let metadata = std::fs::metadata(root.locate(&real).ok()?).ok()?;
    let (kind, id) = match metadata.file_type() {
        it if it.is_char_device() => (Kind::CharDevice, (0, metadata.rdev())),
        it if it.is_block_device() => (Kind::BlockDevice, (0, metadata.rdev())),
        it => {
            let directory = if metadata.mode() & 0o777 == 0 { Kind::StandIn } else { Kind::Directory };
            let kinds = [(it.is_dir(), directory), (it.is_file(), Kind::File), (it.is_socket(), Kind::Socket)];
            (
                kinds.into_iter().find(|(is, _)| *is).map_or(Kind::Pipe, |(_, kind)| kind),
                (metadata.dev(), metadata.ino()),
            )
        }
    };
    let data = (for_data && metadata.is_dir()).then(|| mounts::first_file(root, &real)).flatten();
    Some(Inode { real, kind, id, data })
}

/// A path on a network file system whose server has gone can block for ever, so a thread of its own looks. While one
/// is stuck, no other is started.
pub async fn view(pid: u32, paths: Vec<String>, for_data: bool) -> Result<MountView> {
    static IS_LOOKING: AtomicBool = AtomicBool::new(false);
    let unreadable = |error| io_error!("cannot read the mounts of process {pid}: {error}; try again");
    let table = std::fs::read(format!("/proc/{pid}/mountinfo")).map_err(unreadable)?;
    let mut view = MountView::of_table(&String::from_utf8_lossy(&table));
    if paths.is_empty() {
        return Ok(view);
    }
    let (root, names, (sender, receiver)) = (root_of(pid)?, paths.join(", "), oneshot::channel());
    if !IS_LOOKING.swap(true, Ordering::SeqCst) {
        let look = move || {
            view.files =
                paths.into_iter().filter_map(|path| inode(&root, &path, for_data).map(|it| (path, it))).collect();
            IS_LOOKING.store(false, Ordering::SeqCst);
            let _ = sender.send(view);
        };
        std::thread::Builder::new()
            .spawn(look)
            .inspect_err(|_| IS_LOOKING.store(false, Ordering::SeqCst))
            .map_err(unreadable)?;
        if let Ok(Ok(view)) = timeout(STAT_TIMEOUT, receiver).await {
            return Ok(view);
        }
    }
    Err(io_error!("the file system of one of {names} does not answer; check its server"))
}
