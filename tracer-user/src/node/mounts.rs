//! Mounts, from `mountinfo`: unlike `stat`, it answers for a mount whose server is dead.

use super::procfs;
use crate::model::Pid;
use crate::model::evidence::Mount;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: u32,
    /// `major:minor`.
    pub device: String,
    pub path: String,
    pub filesystem: String,
    pub source: String,
}

pub struct Mounts(Vec<Entry>);

impl Mounts {
    pub fn of(pid: Pid) -> Option<Self> {
        Some(Self(
            procfs::text(&format!("/proc/{pid}/mountinfo"))?.lines().filter_map(parse).collect(),
        ))
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.0.iter()
    }

    /// Matched by name, since runtimes say `/var/run/netns` and the kernel says `/run/netns`.
    pub fn at_netns<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let tail = format!("/{}", super::names::file_name(path));
        // The kubelet's and the runtime's own folders may be mounted at a second place as well.
        let first = self.all().find(|entry| entry.path.ends_with(&tail));
        self.all().filter(move |entry| first.is_some_and(|first| first.path == entry.path))
    }

    pub fn describe(&self, entry: &Entry) -> Mount {
        const MOST_SUBMOUNTS: usize = 16;
        let below = self
            .all()
            .filter(|other| other.path != entry.path && is_within(&other.path, &entry.path));
        Mount {
            path: entry.path.clone(),
            filesystem: entry.filesystem.clone(),
            source: entry.source.clone(),
            holders: Vec::new(),
            submounts: below.map(|other| other.path.clone()).take(MOST_SUBMOUNTS).collect(),
        }
    }
}

pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn parse(line: &str) -> Option<Entry> {
    let (own, shared) = line.split_once(" - ")?;
    let (mut own, mut shared) = (own.split(' '), shared.split(' '));
    Some(Entry {
        id: own.next()?.parse().ok()?,
        device: own.nth(1)?.into(),
        path: unescape(own.nth(1)?),
        filesystem: shared.next()?.into(),
        source: unescape(shared.next()?),
    })
}

/// The backslash goes last, so that what it leaves is not read as another escape.
fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.into();
    }
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_survives_the_kernels_escaping() {
        let atoms = ["/", "a", " ", "\t", "\n", "\\", "040", " - ", "é"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let path: String =
                (0..random.usize(1..8)).map(|_| atoms[random.usize(..atoms.len())]).collect();
            let escaped = path
                .replace('\\', "\\134")
                .replace(' ', "\\040")
                .replace('\t', "\\011")
                .replace('\n', "\\012");
            let entry =
                parse(&format!("36 35 0:52 / /{escaped} rw shared:1 - fuse.s3 bucket rw")).unwrap();
            assert_eq!(
                (entry.path, entry.device, entry.filesystem),
                (format!("/{path}"), "0:52".into(), "fuse.s3".into())
            );
        }
    }
}
