//! What `profile` writes for other tools: its pprof as Go's own `pprof` reads it, and folded stacks.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::lab::Lab;
use xtask::tools;

use crate::profiled::{
    FIXED, Profiled, hostile_names, milliseconds, record_a_wait_for_a_lock, renamed,
};

/// Whatever it has to complain of is a failure.
fn pprof(profiled: &Profiled, args: &[&str]) -> Result<String> {
    let mut command = Command::new(tools::pprof()?);
    let output = command.args(args).arg(profiled.file("pprof")).output()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && complaints.is_empty(), "pprof {args:?}: {complaints}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Each function's name and its own time in milliseconds, in the order of `pprof -top`.
fn top(profiled: &Profiled, filters: &[&str]) -> Result<Vec<(String, f64)>> {
    let text = pprof(profiled, &[&["-top", "-unit=ns", "-nodefraction=0"], filters].concat())?;
    let mut functions = Vec::new();
    for row in text.lines().skip_while(|line| !line.ends_with("cum%")).skip(1) {
        let own = row.split_whitespace().next().context("no time")?.trim_end_matches("ns");
        let name = row.splitn(4, '%').last().context("no name")?.trim_start();
        functions.push((name.to_owned(), own.parse::<f64>()? / 1e6));
    }
    Ok(functions)
}

/// The JSON is cut to microseconds, and folded stacks are rounded up to them.
#[track_caller]
fn assert_adds_up<T>(parts: &[(T, f64)], total_ms: f64) {
    let sum: f64 = parts.iter().map(|(_, time)| time).sum();
    assert!(total_ms > 0.0 && (sum - total_ms).abs() < 0.1, "{sum} ms, not {total_ms}");
}

fn folded(profiled: &Profiled) -> Result<Vec<(Vec<String>, f64)>> {
    let mut stacks = Vec::new();
    for line in fs::read_to_string(profiled.file("folded"))?.lines() {
        let (frames, microseconds) = line.rsplit_once(' ').context("no time")?;
        let frames = frames.split(';').map(str::to_owned).collect();
        stacks.push((frames, microseconds.parse::<u64>()? as f64 / 1000.0));
    }
    Ok(stacks)
}

#[test]
fn pprof_finds_the_total_the_costliest_wait_and_each_workload_by_its_tags() -> Result<()> {
    let profiled = Profiled::of(&FIXED)?;
    let functions = top(&profiled, &[])?;
    assert_adds_up(&functions, profiled.total_ms());
    assert_adds_up(&folded(&profiled)?, profiled.total_ms());
    let costliest = &profiled.profiles[0]["steps"][0]["waits"][0];
    assert_eq!(costliest["cause"], "kill-misdirected");
    assert_eq!(functions[0].0, costliest["summary"]);
    assert_adds_up(&functions[..1], milliseconds(&costliest["duration_ms"]));

    for profile in &profiled.profiles {
        let name = profile["workload"]["name"].as_str().unwrap();
        let own = top(&profiled, &[&format!("-tagfocus=workload=^{name}$")])?;
        assert_adds_up(&own, milliseconds(&profile["total_ms"]));
    }
    for tag in ["-tagfocus=namespace=^default$", "-tagfocus=kind=^Pod$"] {
        assert_adds_up(&top(&profiled, &[tag])?, profiled.total_ms());
    }
    Ok(())
}

#[test]
fn hostile_names_survive_in_pprof_and_split_no_folded_stack() -> Result<()> {
    let recording = record_a_wait_for_a_lock(&Lab::start()?)?;
    let depths = |stacks: &[(Vec<String>, f64)]| -> Vec<usize> {
        stacks.iter().map(|(frames, _)| frames.len()).collect()
    };
    let plain = folded(&Profiled::of(&[recording.as_bytes()])?)?;
    for (name, shown) in hostile_names() {
        let profiled = Profiled::of(&[renamed(&recording, &name).as_bytes()])?;
        let functions = top(&profiled, &[])?;
        assert_adds_up(&functions, profiled.total_ms());
        let has = |name: &str| functions.iter().any(|(function, _)| function == name);
        assert!(has(&format!("{shown}/pod/{shown}")) && has(&format!("grace ({shown})")));
        assert!(has(&shown), "no such process: {functions:#?}");
        assert!(functions.iter().any(|(name, _)| name.contains(&format!("/{shown}.lock"))));
        let tags = pprof(&profiled, &["-tags"])?;
        assert_eq!(tags.lines().filter(|line| line.ends_with(&shown)).count(), 2, "{tags}");

        let stacks = folded(&profiled)?;
        assert_adds_up(&stacks, profiled.total_ms());
        assert_eq!(depths(&stacks), depths(&plain));
        let process = shown.replace(';', ",");
        assert!(stacks.iter().any(|(frames, _)| frames.contains(&process)));
        assert!(!stacks.iter().any(|(frames, _)| frames[0].starts_with('#')), "it is a comment");
    }
    Ok(())
}
