//! `termtrace profile` as a command: its inputs, its outputs and its errors.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const CLEAN: &str = "tests/recordings/clean.jsonl.gz";
const FORCED: &str = "tests/recordings/forced.jsonl.gz";
const STATE: &str = "tests/state-v1/folder";

fn own(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The exit code, the results and the log of a shell command in which `$0` is termtrace.
fn run(folder: &Path, script: &str) -> (i32, String, String) {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_termtrace")]).current_dir(folder);
    // Or a developer's `OTEL_*` variables would export these replays.
    shell.env_clear().env("PATH", "/usr/bin:/bin");
    shell.envs([("CLEAN", own(CLEAN)), ("FORCED", own(FORCED)), ("STATE", own(STATE))]);
    let output = shell.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap(), text(&output.stdout), text(&output.stderr))
}

fn lines(script: &str) -> Vec<Value> {
    let (code, results, log) = run(tempfile::tempdir().unwrap().path(), script);
    assert_eq!(code, 0, "{log}");
    results.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn teardowns(profiles: &[Value]) -> u64 {
    profiles.iter().filter_map(|profile| profile["teardowns"].as_u64()).sum()
}

#[test]
fn files_a_pipe_and_a_folder_give_the_same_profile() {
    let named = lines(r#""$0" profile -o json "$CLEAN" "$FORCED""#);
    let replayed = lines(r#"cat "$CLEAN" "$FORCED" | "$0" replay -o json -"#);
    let count = replayed.iter().filter(|line| line["type"] == "teardown").count();
    assert_eq!(teardowns(&named), count as u64);
    assert_eq!(named[0]["outcomes"]["forced"], 4, "the most time comes first: {named:#?}");
    assert_eq!(named, lines(r#"cat "$CLEAN" "$FORCED" | "$0" profile -o json -"#));
    assert_eq!(named, lines(r#"mkdir all; cp "$CLEAN" "$FORCED" all; "$0" profile -o json all/"#));
}

#[test]
fn a_state_folder_of_the_first_release_opens_whole_and_a_damaged_file_in_it_is_a_gap() {
    let whole = lines(r#""$0" profile -o json --state-dir "$STATE""#);
    assert_eq!(teardowns(&whole), 4);
    let script = r#"cp -r "$STATE" s; echo no > s/clean/x.gz; "$0" profile -o json --state-dir s"#;
    let mut damaged = lines(script);
    let gap = damaged.pop().unwrap();
    assert_eq!([&gap["type"], &gap["what"]], [&json!("gap"), &json!("s/clean/x.gz")]);
    assert_eq!(damaged, whole);
}

#[test]
fn the_filters_leave_out_other_namespaces_and_older_teardowns() {
    assert_eq!(teardowns(&lines(r#""$0" profile -o json -n default "$FORCED""#)), 4);
    for (filter, words) in
        [("-n other", "in namespace other"), ("--since 1h", "within the last 1h00m")]
    {
        let (code, results, _) =
            run(Path::new("/"), &format!(r#""$0" profile {filter} "$FORCED""#));
        assert_eq!((code, results), (0, format!("No teardown was seen {words}.\n")));
    }
}

#[test]
fn a_folder_with_no_recording_is_an_error_and_no_empty_profile() {
    for (content, said) in [
        (r#"mkdir all/node; cp "$FORCED" all/node"#, "No teardown was seen, but not everything"),
        ("echo notes > all/README", "all/README"),
    ] {
        let script = format!(r#"mkdir all; {content}; "$0" profile all"#);
        let (code, results, log) = run(tempfile::tempdir().unwrap().path(), &script);
        assert!(code == 2 && log.contains("the folder all holds no recording"), "{log}");
        assert!(results.contains(said), "{results}");
    }
}

#[test]
fn a_workload_with_no_ended_teardown_says_why_it_has_no_rows() {
    let (_, results, _) = run(Path::new("/"), r#""$0" profile "$STATE""#);
    assert!(results.contains("1 unfinished\n  None has ended"), "{results}");
    assert_eq!(results.matches("None has ended").count(), 1, "{results}");
}

#[test]
fn a_replay_ends_with_the_same_view() {
    let (_, profile, _) = run(Path::new("/"), r#""$0" profile "$FORCED""#);
    let (_, replay, _) = run(Path::new("/"), r#""$0" replay "$FORCED""#);
    assert!(profile.contains("%  grace") && replay.ends_with(&profile), "{profile}\n{replay}");
}

#[test]
fn bad_input_gets_a_clear_error_and_costs_no_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(own(FORCED), folder.path().join("run.gz")).unwrap();
    fs::write(folder.path().join("earlier"), "kept").unwrap();
    for (arguments, words) in [
        ("--state-dir none", "cannot read the flight recorder none: No such file"),
        ("run.gz none --folded earlier --pprof new", "none: No such file"),
        ("earlier", "earlier: it is not a termtrace recording"),
        ("run.gz --pprof run.gz", "--pprof run.gz is the same file as the recording"),
        ("- --folded run.gz < /dev/null", "--folded run.gz would overwrite a recording"),
        ("run.gz --pprof new --folded ./new", "is the same file as --pprof new"),
        ("run.gz --pprof - --html -", "cannot both have standard output"),
        ("run.gz --pprof none/new", "cannot write the stacks to none/new"),
    ] {
        let (code, results, log) = run(folder.path(), &format!(r#""$0" profile {arguments}"#));
        assert!(code == 2 && results.is_empty() && log.contains(words), "{arguments}: {log}");
    }
    let read = |name| fs::read(folder.path().join(name)).ok();
    assert_eq!((read("earlier"), read("new")), (Some(b"kept".into()), None));
    assert_eq!(read("run.gz"), fs::read(own(FORCED)).ok());
}

#[test]
fn a_recording_that_is_damaged_gives_what_it_holds_and_then_fails() {
    let script = r#"(zcat "$FORCED"; echo '{"at":"x"}'; echo more) > run; "$0" profile run "$CLEAN" --folded -"#;
    let (code, results, log) = run(tempfile::tempdir().unwrap().path(), script);
    let (_, whole, _) = run(Path::new("/"), r#""$0" profile "$FORCED" "$CLEAN" --folded -"#);
    assert!(
        code == 2 && log.contains("is damaged") && whole.contains(";grace (app)"),
        "{log}{whole}"
    );
    assert_eq!(results, whole);
}
