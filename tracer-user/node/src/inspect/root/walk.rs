//! Does what `openat2` does with `RESOLVE_IN_ROOT`, for a kernel that lacks it.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, openat, readlinkat};
use rustix::io::{Errno, Result};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// The kernel follows no link here, and `..` goes back to a folder that was opened on the way, so
/// nothing leads out of `root`.
pub fn open_in_root(root: &OwnedFd, path: &str, flags: OFlags) -> Result<OwnedFd> {
    let last_first = |path: &[u8]| -> Vec<Vec<u8>> {
        let names = path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
        names.map(Vec::from).collect()
    };
    let open = |folder: &OwnedFd, name: &[u8], flags: OFlags| {
        openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    };
    let (mut pending, mut folders, mut links) = (last_first(path.as_bytes()), Vec::new(), 0);
    while let Some(name) = pending.pop() {
        let folder = folders.last().unwrap_or(root);
        if name == b".." {
            folders.pop();
        } else if let Ok(target) = readlinkat(folder, &name[..], Vec::new()) {
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::LOOP);
            }
            if target.as_bytes().starts_with(b"/") {
                folders.clear();
            }
            pending.extend(last_first(target.as_bytes()));
        } else if pending.is_empty() {
            return open(folder, &name, flags);
        } else if name != b"." {
            folders.push(open(folder, &name, OFlags::PATH | OFlags::DIRECTORY)?);
        }
    }
    open(folders.last().unwrap_or(root), b".", flags)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use rustix::fs::{ResolveFlags, fstat, openat2};

    use super::*;

    #[test]
    fn any_path_leads_where_the_kernel_leads_it() {
        let tree = tempfile::tempdir().unwrap();
        fs::create_dir_all(tree.path().join("a/b")).unwrap();
        fs::write(tree.path().join("a/file"), "").unwrap();
        for (link, target) in [
            ("up", "../../.."),
            ("a/top", "/"),
            ("a/b/over", "../file"),
            ("run", "/a/b"),
            ("loop", "loop"),
            ("etc", "/etc"),
        ] {
            symlink(target, tree.path().join(link)).unwrap();
        }
        let root = rustix::fs::open(tree.path(), OFlags::PATH, Mode::empty()).unwrap();
        let names = ["a", "b", "file", "up", "top", "over", "run", "loop", "etc", "..", "."];
        let inode = |opened: Result<OwnedFd>| opened.map(|file| fstat(file).unwrap().st_ino);
        let (mut random, mut found) = (fastrand::Rng::with_seed(14), 0);
        for _ in 0..20_000 {
            let path: String = (0..random.usize(1..6))
                .map(|_| format!("/{}", random.choice(names).unwrap()))
                .collect();
            let attempt =
                || openat2(&root, &path, OFlags::PATH, Mode::empty(), ResolveFlags::IN_ROOT);
            let mut attempts = std::iter::repeat_with(attempt).map(inode);
            let expected = attempts.find(|result| *result != Err(Errno::AGAIN)).unwrap();
            assert_eq!(inode(open_in_root(&root, &path, OFlags::PATH)), expected, "{path}");
            found += usize::from(expected.is_ok());
        }
        assert!(found > 1000, "only {found} paths led anywhere");
    }
}
