//! Walks a volume's folder for what cannot be deleted, and for signs that its deletion goes on.
//!
//! It reads names, flags and times, and opens no file. It follows no link and enters no mount. It
//! goes depth first in the order of the listing, as the kubelet does when it deletes, so even in a
//! huge tree it soon comes to where the kubelet is at work. And since the kubelet deletes all that
//! it can, little is left to walk once it has failed.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxAttributes, StatxFlags, StatxTimestamp,
};

use crate::clock;
use crate::inspect::root::Root;
use termtrace_core::model::kubelet_work::{Obstacle, ObstacleKind};
use termtrace_core::model::names;
use termtrace_core::model::time::Nanos;

const MOST_ENTRIES: usize = 2048;
const MOST_FLAGGED: usize = 8;
const DEEPEST: usize = 64;
/// A walk ends after this time, but not before it has seen enough to be of use on a slow node.
const TIME_LIMIT: Duration = Duration::from_millis(30);
const LEAST_ENTRIES: usize = 64;
/// A folder that changed within this of a file's birth may have changed for that reason.
const SAME_MOMENT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Contents {
    /// What is immutable or append-only: in the folder, the folder itself, or the one above it.
    pub flagged: Vec<Obstacle>,
    pub partly_read: bool,
    pub last_removal: Option<Nanos>,
    pub last_creation: Option<Nanos>,
}

pub fn read(root: Root, path: &str) -> Contents {
    let mut walk = Walk::new();
    if let Some(above) = open_above(root, path)
        && let Ok(name) = std::ffi::CString::new(names::file_name(path))
    {
        if let Some(status) = status(above.as_fd(), c"") {
            walk.note_flags(names::parent(path), &status);
            walk.device = (status.stx_dev_major, status.stx_dev_minor);
        }
        walk.visit(above.as_fd(), &name, path, 0);
    }
    walk.finish()
}

/// False for a link, whose target is not the volume's.
pub fn has_entries(root: Root, path: &str) -> bool {
    let Some(above) = open_above(root, path) else { return false };
    let Some(folder) = open_folder(above.as_fd(), names::file_name(path)) else { return false };
    folder.map_while(Result::ok).any(|entry| !is_dots(entry.file_name()))
}

fn open_above(root: Root, path: &str) -> Option<File> {
    root.with_path(names::parent(path), |reachable| File::open(reachable).ok())?
}

fn open_folder(above: BorrowedFd, name: impl rustix::path::Arg) -> Option<Dir> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(rustix::fs::openat(above, name, flags, Mode::empty()).ok()?).ok()
}

/// It asks no server, in case something has been mounted there since the mounts were listed.
fn status(above: BorrowedFd, name: &CStr) -> Option<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW
        | AtFlags::NO_AUTOMOUNT
        | AtFlags::STATX_DONT_SYNC
        | AtFlags::EMPTY_PATH;
    let wanted = StatxFlags::TYPE | StatxFlags::MTIME | StatxFlags::CTIME | StatxFlags::BTIME;
    rustix::fs::statx(above, name, flags, wanted).ok()
}

fn is_dots(name: &CStr) -> bool {
    name == c"." || name == c".."
}

fn time(stamp: StatxTimestamp) -> SystemTime {
    let since_1970 = Duration::new(stamp.tv_sec.try_into().unwrap_or(0), stamp.tv_nsec);
    SystemTime::UNIX_EPOCH.checked_add(since_1970).unwrap_or(SystemTime::UNIX_EPOCH)
}

struct Walk {
    started: Instant,
    device: (u32, u32),
    entries: usize,
    flagged: Vec<Obstacle>,
    partly_read: bool,
    /// The last time that a folder gained or lost an entry.
    last_change: Option<SystemTime>,
    last_creation: Option<SystemTime>,
}

impl Walk {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            device: (0, 0),
            entries: 0,
            flagged: Vec::new(),
            partly_read: false,
            last_change: None,
            last_creation: None,
        }
    }

    fn visit(&mut self, above: BorrowedFd, name: &CStr, path: &str, depth: usize) {
        self.entries += 1;
        let Some(status) = status(above, name) else { return };
        let is_folder = FileType::from_raw_mode(status.stx_mode.into()) == FileType::Directory;
        // On an overlay, only folders have the device of their mount.
        let is_elsewhere = is_folder && (status.stx_dev_major, status.stx_dev_minor) != self.device;
        if is_elsewhere || status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            self.partly_read = true;
            return;
        }
        self.note_flags(path, &status);
        self.note_times(&status, is_folder);
        if !is_folder {
            return;
        }
        if depth == DEEPEST {
            self.partly_read = true;
            return;
        }
        let Some(mut folder) = open_folder(above, name) else { return };
        while let Some(Ok(entry)) = folder.read() {
            if self.is_spent() {
                self.partly_read = true;
                return;
            }
            let name = entry.file_name();
            if let Ok(descriptor) = folder.fd()
                && !is_dots(name)
            {
                let path = format!("{path}/{}", name.to_string_lossy());
                self.visit(descriptor, name, &path, depth + 1);
            }
        }
    }

    fn is_spent(&self) -> bool {
        let is_out_of_time = self.entries >= LEAST_ENTRIES && self.started.elapsed() > TIME_LIMIT;
        self.entries >= MOST_ENTRIES || is_out_of_time
    }

    fn note_flags(&mut self, path: &str, status: &Statx) {
        for (flag, kind) in [
            (StatxAttributes::IMMUTABLE, ObstacleKind::Immutable),
            (StatxAttributes::APPEND, ObstacleKind::AppendOnly),
        ] {
            if !status.stx_attributes.contains(flag) {
                continue;
            }
            let is_full = self.flagged.len() == MOST_FLAGGED;
            // A name that is not UTF-8 has been changed, so no command can be made of this list.
            self.partly_read |= is_full || path.contains(char::REPLACEMENT_CHARACTER);
            if !is_full {
                self.flagged.push(Obstacle { path: path.into(), kind });
            }
        }
    }

    fn note_times(&mut self, status: &Statx, is_folder: bool) {
        // A program can set the first time to anything, and a mere chmod moves the second.
        let written = time(status.stx_mtime).min(time(status.stx_ctime));
        if is_folder {
            self.last_change = self.last_change.max(Some(written));
        }
        if StatxFlags::from_bits_retain(status.stx_mask).contains(StatxFlags::BTIME) {
            self.last_creation = self.last_creation.max(Some(time(status.stx_btime)));
        } else if !is_folder {
            self.last_creation = self.last_creation.max(Some(written));
        }
    }

    fn finish(self) -> Contents {
        let is_a_removal = |change: &SystemTime| match self.last_creation {
            Some(creation) => change.duration_since(creation).is_ok_and(|gap| gap > SAME_MOMENT),
            None => true,
        };
        // A time in the future is from before the clock was set back, and dates nothing.
        let dated = |time: SystemTime| time.elapsed().is_ok().then(|| clock::monotonic(time));
        Contents {
            last_removal: self.last_change.filter(is_a_removal).and_then(dated),
            last_creation: self.last_creation.and_then(dated),
            flagged: self.flagged,
            partly_read: self.partly_read,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn contents_of(path: &Path) -> Contents {
        read(Root { pid: std::process::id() }, path.to_str().unwrap())
    }

    #[test]
    fn a_removal_deep_in_the_tree_is_progress_and_a_new_file_is_not() {
        let volume = tempfile::tempdir().unwrap();
        let deep = volume.path().join("a/b");
        fs::create_dir_all(&deep).unwrap();
        fs::write(deep.join("old"), "").unwrap();
        assert_eq!(contents_of(volume.path()).last_removal, None);

        std::thread::sleep(SAME_MOMENT + Duration::from_millis(100));
        fs::remove_file(deep.join("old")).unwrap();
        let after_removal = contents_of(volume.path());
        assert!(after_removal.last_removal > after_removal.last_creation, "{after_removal:?}");

        fs::write(volume.path().join("new"), "").unwrap();
        assert_eq!(contents_of(volume.path()).last_removal, None);
    }

    #[test]
    fn a_walk_is_bounded_and_follows_no_link() {
        let [huge, linked] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for number in 0..=MOST_ENTRIES {
            fs::write(huge.path().join(number.to_string()), "").unwrap();
        }
        let link = linked.path().join("link");
        std::os::unix::fs::symlink(huge.path(), &link).unwrap();
        assert!(contents_of(huge.path()).partly_read);
        assert!(!contents_of(linked.path()).partly_read);
        assert!(!has_entries(Root { pid: std::process::id() }, link.to_str().unwrap()));
    }
}
