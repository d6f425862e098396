//! Waits for file locks of any kind, and who holds each.
//!
//! `/proc/locks` names the process that took a lock, which may have handed its descriptor on and
//! gone. So the holders are those whose own descriptor shows the lock.

use super::suspects::Hold;
use super::{Depth, Reader};
use crate::inspect::examine::Examiner;
use crate::inspect::procfs::{self, DescriptorInfo, FileId};
use termtrace_core::model::Pid;
use termtrace_core::model::waits::{Manner, Wait, WaitKind};

/// A process with more has them for other reasons than to poll for a lock.
const MOST_POLLED_FILES: usize = 64;

/// A line of `/proc/locks`, or of a descriptor's `fdinfo`.
#[derive(Debug, PartialEq)]
pub struct Lock {
    is_awaited: bool,
    /// `flock` locks and `fcntl` locks do not see each other.
    is_flock: bool,
    /// `None` for a lock that belongs to an open file, and not to a process.
    pid: Option<Pid>,
    inode: u64,
    range: (u64, u64),
}

impl Lock {
    pub fn all_in(text: &str) -> Vec<Self> {
        text.lines().filter_map(Self::parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        let &[.., kind, _, _, pid, file, first, last] = &words[..] else { return None };
        Some(Self {
            is_awaited: words.contains(&"->"),
            is_flock: kind == "FLOCK",
            pid: pid.parse().ok().filter(|pid| *pid != 0),
            inode: file.rsplit_once(':')?.1.parse().ok()?,
            range: (first.parse().ok()?, if last == "EOF" { u64::MAX } else { last.parse().ok()? }),
        })
    }

    fn is_in_the_way_of(&self, wanted: &Self) -> bool {
        self.is_flock == wanted.is_flock
            && self.range.0 <= wanted.range.1
            && wanted.range.0 <= self.range.1
    }
}

fn locks_of(pid: Pid, descriptor: u32) -> Vec<Lock> {
    let info = DescriptorInfo::read(pid, descriptor);
    info.iter().flat_map(|info| info.values("lock")).filter_map(Lock::parse).collect()
}

fn descriptors_of(pid: Pid) -> impl Iterator<Item = (Pid, u32)> {
    let numbers = procfs::numbers_in(&format!("/proc/{pid}/fd"));
    numbers.take(16 * MOST_POLLED_FILES).map(move |number| (pid, number))
}

/// A file, and the family and the bytes of the lock that is wanted on it, if that is known.
pub type Question = (FileId, Option<(bool, (u64, u64))>);

impl Reader<'_> {
    /// A thread sleeps until it gets the lock on this descriptor's file.
    pub(super) fn lock_wait(&self, pid: Pid, descriptor: u32, manner: Manner) -> Option<Wait> {
        let (path, file) =
            (procfs::link(pid, &format!("fd/{descriptor}"))?, FileId::of(pid, descriptor)?);
        let wanted = self
            .locks_on(file)
            .find(|lock| lock.is_awaited && lock.pid.is_none_or(|own| own == pid));

        let holders = self.lock_holders(pid, &path, file, wanted);
        Some(Wait { kind: WaitKind::FileLock, on: path, manner, holders, ..Wait::default() })
    }

    fn locks_on(&self, file: FileId) -> impl Iterator<Item = &Lock> {
        self.locks().iter().filter(move |lock| lock.inode == file.inode)
    }

    /// All who wait for the same lock in one look share the answer.
    fn lock_holders(
        &self,
        waiter: Pid,
        path: &str,
        file: FileId,
        wanted: Option<&Lock>,
    ) -> Vec<Pid> {
        let question = (file, wanted.map(|lock| (lock.is_flock, lock.range)));
        if let Some(holders) = self.seen.lock_holders.borrow().get(&question) {
            return holders.clone();
        }
        let holds_it = |&(holder, number): &(Pid, u32)| {
            let is_in_the_way = |lock: &Lock| wanted.is_none_or(|it| lock.is_in_the_way_of(it));
            locks_of(holder, number).iter().any(is_in_the_way)
                && FileId::of(holder, number) == Some(file)
        };
        // A link or a bind mount can give the same file another name than the search looks for.
        let takers =
            self.locks_on(file).filter(|lock| !lock.is_awaited).filter_map(|lock| lock.pid);
        let mut holds: Vec<(Pid, u32)> = takers.flat_map(descriptors_of).filter(holds_it).collect();

        match self.depth {
            Depth::Examination(examiner) => {
                holds.extend(self.all_lock_holds(examiner, path, &holds, &holds_it));
            }
            Depth::Sample(_) if holds.is_empty() => {
                holds = self.holds(Some(waiter), path, &holds_it)
            }
            Depth::Sample(_) => {}
        }

        let mut holders: Vec<Pid> = holds.into_iter().map(|(holder, _)| holder).collect();
        holders.sort_unstable();
        holders.dedup();
        self.seen.lock_holders.borrow_mut().insert(question, holders.clone());
        holders
    }

    /// `takers` are the holds of those that have taken the lock themselves.
    fn all_lock_holds(
        &self,
        examiner: &Examiner,
        path: &str,
        takers: &[Hold],
        holds_it: &dyn Fn(&Hold) -> bool,
    ) -> Vec<Hold> {
        // Since a recent search, a lock that it found has passed only to its holders' children.
        let recent = examiner.search.borrow().recent_descriptors_like(path);
        let mut known: Vec<Hold> = recent.into_iter().flatten().filter(holds_it).collect();
        let mut next = 0;
        while let Some(&(parent, number)) = known.get(next).filter(|_| next < MOST_POLLED_FILES) {
            let heirs = examiner.table.children(parent).map(|child| (child.pid, number));
            known.extend(Vec::from_iter(
                heirs.filter(|heir| !known.contains(heir) && holds_it(heir)),
            ));
            next += 1;
        }
        if known.is_empty() || !takers.iter().all(|hold| known.contains(hold)) {
            known = self.holds(None, path, holds_it);
        }
        known
    }

    /// Some programs, such as iptables and bbolt, try for a lock and sleep in turn. All that shows
    /// of it is an open file that somebody else has locked.
    pub(super) fn polled_locks(&self, pid: Pid) -> Vec<Wait> {
        let mut waits = Vec::new();
        for (number, target) in procfs::descriptors(pid).take(MOST_POLLED_FILES) {
            let is_file = number > 2 && target.starts_with('/') && !target.starts_with("/dev/");
            if !is_file || !locks_of(pid, number).is_empty() {
                continue;
            }
            let Some(file) = FileId::of(pid, number) else { continue };
            // A lock whose taker has gone is hidden from `/proc/locks` in a pid namespace.
            let may_be_locked = target.ends_with("lock")
                || self.locks().iter().any(|lock| lock.inode == file.inode);
            if may_be_locked && let Some(wait) = self.lock_wait(pid, number, Manner::Watching) {
                let is_anothers = !wait.holders.is_empty() && !wait.holders.contains(&pid);
                waits.extend(is_anothers.then_some(wait));
            }
        }
        waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_lock_is_read_back_from_the_kernels_line() {
        let mut random = fastrand::Rng::with_seed(12);
        for _ in 0..2000 {
            let kind = random.choice(["FLOCK", "POSIX", "OFDLCK"]).unwrap();
            let lock = Lock {
                is_awaited: random.bool(),
                is_flock: kind == "FLOCK",
                pid: random.bool().then(|| random.u32(1..)),
                inode: random.u64(..),
                range: (random.u64(..99), if random.bool() { u64::MAX } else { random.u64(..99) }),
            };
            let arrow = if lock.is_awaited { "  -> " } else { " " };
            let pid = lock.pid.map_or("-1".into(), |pid| pid.to_string());
            let last =
                if lock.range.1 == u64::MAX { "EOF".into() } else { lock.range.1.to_string() };
            let line = format!(
                "3:{arrow}{kind}  ADVISORY  WRITE {pid} 00:1c:{} {} {last}",
                lock.inode, lock.range.0
            );
            assert_eq!(Lock::parse(&line), Some(lock), "{line}");
        }
    }

    #[test]
    fn only_a_lock_of_the_same_family_on_the_same_bytes_is_in_the_way() {
        let lock = |words: &str| Lock::parse(&format!("1: {words}")).unwrap();
        let wanted = lock("-> POSIX ADVISORY WRITE 7 00:1c:5 10 19");
        assert!(lock("OFDLCK ADVISORY READ -1 00:1c:5 19 EOF").is_in_the_way_of(&wanted));
        assert!(!lock("POSIX ADVISORY WRITE 8 00:1c:5 20 29").is_in_the_way_of(&wanted));
        assert!(!lock("FLOCK ADVISORY WRITE 8 00:1c:5 0 EOF").is_in_the_way_of(&wanted));
    }
}
