//! Mounts, from `mountinfo`: unlike `stat`, it answers for a mount whose server is dead.

use super::procfs;
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::Mount;
use termtrace_core::model::names::{file_name, parent};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: u32,
    /// `major:minor`.
    pub device: String,
    pub path: String,
    pub filesystem: String,
    pub source: String,
    /// Whether mounts and unmounts below it reach it from other namespaces.
    pub is_propagated: bool,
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

    /// Matched by its end, since runtimes say `/var/run/netns` and the kernel says `/run/netns`. The
    /// name alone is not enough, as CRI-O pins a pod's other namespaces under the same one.
    pub fn at_netns<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let tail = format!("/{}/{}", file_name(parent(path)), file_name(path));
        // The kubelet's and the runtime's own folders may be mounted at a second place as well.
        let first = self.all().find(|entry| entry.path.ends_with(&tail));
        self.all().filter(move |entry| first.is_some_and(|first| first.path == entry.path))
    }

    /// The mount that a path is on, going by its text alone.
    pub fn holding(&self, path: &str) -> Option<&Entry> {
        let above = self.all().filter(|entry| entry.path == "/" || is_within(path, &entry.path));
        above.max_by_key(|entry| entry.path.len())
    }

    /// Whether this table has a mount whose path ends in `tail`, and no unmount from outside reaches it.
    pub fn has_private_copy(&self, tail: &str) -> bool {
        let Some(copy) = self.all().rfind(|entry| entry.path.ends_with(tail)) else { return false };
        let parent = self.holding(termtrace_core::model::names::parent(&copy.path));
        !copy.is_propagated && !parent.is_some_and(|parent| parent.is_propagated)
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
        filesystem: unescape(shared.next()?),
        source: unescape(shared.next()?),
        is_propagated: own.any(|tag| tag.starts_with("shared:") || tag.starts_with("master:")),
    })
}

/// The backslash goes last, so that what it leaves is not read as another escape.
fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.into();
    }
    [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\043", "#"), ("\\134", "\\")]
        .into_iter()
        .fold(field.into(), |text: String, (escape, plain)| text.replace(escape, plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_text(random: &mut fastrand::Rng) -> String {
        let atoms = ["/", "a", " ", "\t", "\n", "\\", "#", "040", "043", " - ", "é"];
        (0..random.usize(1..8)).map(|_| random.choice(atoms).unwrap()).collect()
    }

    fn escape(text: &str, special: &str) -> String {
        let escaped = |c: char| match special.contains(c) {
            true => format!("\\{:03o}", c as u32),
            false => c.to_string(),
        };
        text.chars().map(escaped).collect()
    }

    #[test]
    fn any_mount_survives_the_kernels_escaping() {
        // Newer kernels also escape `#`, but not in paths.
        const IN_PATHS: &str = " \t\n\\";
        const IN_NAMES: &str = " \t\n\\#";
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let entry = Entry {
                id: random.u32(..),
                device: format!("{}:{}", random.u8(..), random.u16(..)),
                path: format!("/{}", any_text(&mut random)),
                filesystem: format!("fuse.{}", any_text(&mut random)),
                source: any_text(&mut random),
                is_propagated: random.bool(),
            };
            let tags =
                if entry.is_propagated { [" shared:1", " master:2"] } else { ["", " unbindable"] };
            let line = format!(
                "{} 35 {} /{} {} rw{} - {} {} rw",
                entry.id,
                entry.device,
                escape(&any_text(&mut random), IN_PATHS),
                escape(&entry.path, IN_PATHS),
                random.choice(tags).unwrap(),
                escape(&entry.filesystem, IN_NAMES),
                escape(&entry.source, IN_NAMES),
            );
            assert_eq!(parse(&line), Some(entry), "{line}");
        }
    }

    #[test]
    fn a_cut_line_never_gives_a_cut_path() {
        let line = "36 35 0:52 / /mnt/a\\040b rw shared:1 - nfs4 server:/export rw";
        let paths: Vec<String> =
            (0..=line.len()).filter_map(|len| Some(parse(&line[..len])?.path)).collect();
        assert!(!paths.is_empty() && paths.iter().all(|path| path == "/mnt/a b"), "{paths:?}");
    }

    #[test]
    fn a_submount_is_below_the_mount_and_not_merely_named_like_it() {
        let mount = |path| parse(&format!("1 1 0:1 / {path} rw - tmpfs tmpfs rw")).unwrap();
        let mounts = Mounts(["/a/data", "/a/data2", "/a/data/inner", "/a"].map(mount).into());
        assert_eq!(mounts.describe(&mount("/a/data")).submounts, ["/a/data/inner"]);
    }
}
