//! A named pipe stands in for a disk that hangs, and `/dev/full` for one that stays full.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use super::*;

fn story(sandbox: &str, standing: Standing) -> Story {
    Story { sandbox: sandbox.into(), standing: Some(standing), ..Story::default() }
}

fn open(most_bytes: u64) -> (TempDir, Store) {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), most_bytes, RunSettings::default()).unwrap().unwrap();
    (root, store)
}

fn kept(root: &TempDir, standing: Standing) -> Vec<String> {
    let stored = list(root.path(), &[standing]).into_iter();
    let mut sandboxes: Vec<String> = stored.map(|stored| stored.subject.sandbox).collect();
    sandboxes.sort();
    sandboxes
}

#[track_caller]
fn until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came to hold");
        thread::sleep(Duration::from_millis(5));
    }
}

fn make_hang(path: &Path) {
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

#[test]
fn the_limit_holds_and_clean_teardowns_make_room_first() {
    let (root, store) = open(4 * BLOCK);
    store.put(story("0", Standing::Open));
    store.put(story("1", Standing::Troubled));
    (10..30).for_each(|number| store.put(story(&number.to_string(), Standing::Clean)));
    until(|| kept(&root, Standing::Clean) == ["28", "29"]);
    assert_eq!([kept(&root, Standing::Open), kept(&root, Standing::Troubled)], [["0"], ["1"]]);
}

#[test]
fn a_full_disk_costs_no_history_and_the_last_findings_are_kept() {
    let (root, store) = open(1 << 20);
    store.put(story("clean", Standing::Clean));
    store.put(story("old", Standing::Troubled));
    store.put(story("stuck", Standing::Open));
    until(|| is_claimed(&root.path().join("open/stuck.jsonl.gz")));

    symlink("/dev/full", root.path().join("partial.gz")).unwrap();
    store.put(story("stuck", Standing::Troubled));
    until(|| kept(&root, Standing::Open).is_empty());
    assert_eq!(kept(&root, Standing::Troubled), ["old", "stuck"]);
    assert_eq!((kept(&root, Standing::Clean), store.dropped()), (vec!["clean".into()], 1));
}

#[test]
fn an_open_file_that_cannot_be_moved_is_disowned_and_is_moved_later() {
    let (root, store) = open(1 << 20);
    let path = root.path().join("open/stuck.jsonl.gz");
    store.put(story("stuck", Standing::Open));
    until(|| is_claimed(&path));

    fs::remove_dir(root.path().join("troubled")).unwrap();
    fs::write(root.path().join("troubled"), "").unwrap();
    store.put(story("stuck", Standing::Troubled));
    until(|| store.dropped() == 1 && !is_claimed(&path));
    assert_eq!(kept(&root, Standing::Open), ["stuck"]);

    fs::remove_file(root.path().join("troubled")).unwrap();
    fs::create_dir(root.path().join("troubled")).unwrap();
    store.put(story("next", Standing::Clean));
    until(|| kept(&root, Standing::Troubled) == ["stuck"]);
}

#[test]
fn a_folder_that_was_cleared_out_is_used_again() {
    let (root, store) = open(1 << 20);
    store.put(story("before", Standing::Troubled));
    until(|| kept(&root, Standing::Troubled) == ["before"]);
    fs::remove_dir_all(root.path()).unwrap();
    store.put(story("after", Standing::Troubled));
    until(|| kept(&root, Standing::Troubled) == ["after"]);
    assert_eq!(store.dropped(), 0);
}

#[test]
fn an_ending_that_a_full_queue_drops_is_disowned_while_the_disk_still_hangs() {
    let (root, store) = open(1 << 20);
    let (path, partial) = (root.path().join("open/stuck.jsonl.gz"), root.path().join("partial.gz"));
    store.put(story("stuck", Standing::Open));
    until(|| is_claimed(&path) && store.stalled_for().is_none());

    make_hang(&partial);
    store.put(story("hangs", Standing::Clean));
    until(|| store.stalled_for().is_some());
    (0..MOST_QUEUED).for_each(|_| store.put(Story::default()));
    store.put(story("stuck", Standing::Troubled));
    assert_eq!(store.dropped(), 1);
    until(|| !is_claimed(&path));
    assert!(store.stalled_for().is_some());

    fs::read(&partial).unwrap();
    until(|| kept(&root, Standing::Troubled) == ["stuck"] && store.stalled_for().is_none());
}

#[test]
fn closing_does_not_wait_for_a_write_that_hangs() {
    let (root, store) = open(1 << 20);
    let partial = root.path().join("partial.gz");
    make_hang(&partial);
    store.put(story("hangs", Standing::Clean));
    until(|| store.stalled_for().is_some());
    store.close();
    // Only this reading lets the write go on.
    assert!(!fs::read(&partial).unwrap().is_empty());
}

#[test]
fn a_folder_that_hangs_at_the_start_gives_no_recorder() {
    let root = tempfile::tempdir().unwrap();
    make_hang(&root.path().join(LOCK));
    assert!(Store::open(root.path(), 1 << 20, RunSettings::default()).unwrap().is_none());
}
