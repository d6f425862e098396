//! `replay` and `profile` on one real teardown, repeated under new ids and at later times.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::faults::{healthy, pod_running};
use xtask::lab::{Lab, Pod, PodSpec};
use xtask::tracer::{Tracer, binary, json_lines, patience};

use crate::usage::mebibytes;

/// The pod's name, which each repetition gives one of these many endings.
const NAME: &str = "repeated";
const WORKLOADS: usize = 500;

fn record(spec: &PodSpec) -> Result<(String, Pod)> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(spec)?;
    lab.delete_pod(&pod).wait(patience())?;
    tracer.teardown(&pod)?;
    Ok((tracer.stop()?.recording, pod))
}

/// The teardown has a drain of 2 s, and so has samples. The sizes take turns, so that a change in
/// the machine's speed is not taken for growth.
pub fn profile() -> Result<()> {
    const SIZES: [usize; 3] = [10_000, 30_000, 100_000];
    const ROUNDS: usize = 3;
    let (recording, pod) = record(&pod_running(NAME, &["drain", "2"]))?;
    let mut files = Vec::new();
    for teardowns in SIZES {
        let file = tempfile::NamedTempFile::new()?;
        repeat(&recording, &pod, teardowns, file.path())?;
        // Or the kernel would write it out beside the first runs.
        file.as_file().sync_all()?;
        files.push(file);
    }
    let mut best = [(f64::MAX, 0.0_f64); SIZES.len()];
    for _ in 0..ROUNDS {
        for ((file, teardowns), (least, most)) in files.iter().zip(SIZES).zip(&mut best) {
            let (took, peak) = profile_once(file.path(), teardowns)?;
            (*least, *most) = (least.min(took), most.max(peak));
        }
    }
    println!("\n| Teardowns | Takes | For each | Ratio | Peak memory |\n|---|---|---|---|---|");
    let for_the_fewest = best[0].0 / SIZES[0] as f64;
    for (teardowns, (took, peak)) in SIZES.into_iter().zip(best) {
        let each = took / teardowns as f64;
        let (micros, ratio) = (1e6 * each, each / for_the_fewest);
        println!("| {teardowns} | {took:.1} s | {micros:.0} µs | {ratio:.2} | {peak:.1} MiB |");
    }
    Ok(())
}

/// The seconds that it takes, and its peak memory in MiB.
fn profile_once(recording: &Path, teardowns: usize) -> Result<(f64, f64)> {
    let results = tempfile::NamedTempFile::new()?;
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut profile = Command::new(binary()?);
    profile.args(["profile", "-o", "json"]).arg(recording);
    let mut profile = profile.stdout(File::create(results.path())?).spawn()?;
    while profile.try_wait()?.is_none() {
        peak = mebibytes(profile.id(), "VmHWM:").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    let took = began.elapsed().as_secs_f64();
    let profiles = json_lines(&std::fs::read(results.path())?)?;
    let is_right = |it: &Value| {
        it["outcomes"]["clean"] == teardowns / WORKLOADS
            && it["steps"][0]["waits"][0]["culprit"]["name"] == "lab-helper"
    };
    ensure!(
        profiles.len() == WORKLOADS && profiles.iter().all(is_right),
        "{:#?}",
        profiles.first()
    );
    Ok((took, peak))
}

pub fn run() -> Result<()> {
    let (recording, pod) = record(&healthy(NAME))?;
    println!("\n| Teardowns replayed | Observations | A second | Peak memory |\n|---|---|---|---|");
    let file = tempfile::NamedTempFile::new()?;
    for teardowns in [10_000, 100_000] {
        let observations = repeat(&recording, &pod, teardowns, file.path())?;
        let began = Instant::now();
        let mut replay = Command::new(binary()?)
            .args(["replay", "-o", "json"])
            .arg(file.path())
            .stdout(Stdio::piped())
            .spawn()?;
        let (mut clean, mut peak) = (0, 0.0);
        for line in BufReader::new(replay.stdout.take().context("no output")?).lines() {
            clean += usize::from(line?.contains(r#""outcome":"clean""#));
            // While it still has more to write than the pipe holds, and so is alive.
            if clean == teardowns - 200 {
                peak = mebibytes(replay.id(), "VmHWM:")?;
            }
        }
        ensure!(
            replay.wait()?.success() && clean == teardowns,
            "{clean} of {teardowns} teardowns were clean"
        );
        let rate = observations as f64 / began.elapsed().as_secs_f64();
        println!(
            "| {teardowns} | {observations} | {:.0} | {peak:.1} MiB |",
            (rate / 1000.0).round() * 1000.0
        );
    }
    Ok(())
}

/// Says how many observations it wrote.
fn repeat(recording: &str, pod: &Pod, times: usize, path: &Path) -> Result<usize> {
    let lines: Vec<&str> = recording.lines().collect();
    // The header, the clock and `ready` come once, and so does the end.
    let (head, body) = (&lines[..3], &lines[3..lines.len() - 1]);
    let parse = |line: &&str| {
        let observation: Value = serde_json::from_str(line)?;
        anyhow::Ok((
            observation["at"].as_u64().context("no time")?,
            observation["event"].to_string(),
        ))
    };
    let body = body.iter().map(parse).collect::<Result<Vec<_>>>()?;
    let period = body[body.len() - 1].0 - body[0].0 + 1_000_000;
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "{}", head.join("\n"))?;
    let template: String = body.iter().map(|(_, event)| format!("{event}\n")).collect();
    for number in 0..times {
        let renamed = [&pod.uid, &pod.sandbox_id, &pod.containers[0].id].iter().fold(
            template
                .replace(&format!(r#""{NAME}""#), &format!(r#""{NAME}{}""#, number % WORKLOADS)),
            |text, id| {
                text.replace(
                    &id[..8],
                    &format!(
                        "{:08x}",
                        u32::from_str_radix(&id[..8], 16).unwrap_or(0) ^ number as u32
                    ),
                )
            },
        );
        for ((at, _), event) in body.iter().zip(renamed.lines()) {
            writeln!(out, r#"{{"at":{},"event":{event}}}"#, at + number as u64 * period)?;
        }
    }
    writeln!(out, r#"{{"at":{},"event":"end"}}"#, body[0].0 + times as u64 * period)?;
    out.flush()?;
    Ok(times * body.len())
}
