//! `why` on a node with very many processes and descriptors. It fails if the holder is not named.

use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::faults;
use xtask::lab::Lab;
use xtask::tracer::json_lines;

use crate::trouble::binaries;
use crate::usage::children_cpu;

const DESCRIPTORS_EACH: usize = 40;

pub fn why() -> Result<()> {
    let (lab, mut processes) = (Lab::start()?, 0);
    println!(
        "\n| Processes | Descriptors | Binary | `why` takes | CPU | Names the holder |\n|---|---|---|---|---|---|"
    );
    for wanted in [1250, 2500, 5000] {
        faults::crowd(&lab, wanted - std::mem::replace(&mut processes, wanted), DESCRIPTORS_EACH)?;
        // Its holder is the youngest process, and so the last that a search comes to.
        let fault = faults::rootfs_busy(&lab, &format!("held-{wanted}"))?;
        std::thread::sleep(std::time::Duration::from_secs(5));
        for (binary, name) in binaries()?.iter().zip(["termtrace", "Baseline"]) {
            let mut why = lab.observer(binary);
            why.args(["why", &fault.pod.name, "-o", "json", "--no-api", "--stuck-after", "4s"]);
            let (began, before) = (Instant::now(), children_cpu()?);
            let found = json_lines(&why.output()?.stdout)?;
            let (took, cpu) = (began.elapsed(), children_cpu()? - before);
            let text = serde_json::to_string(&found)?;
            let is_named = fault.culprits.iter().all(|words| text.contains(words));
            println!(
                "| {processes} | {} | {name} | {took:.1?} | {cpu:.1} s | {is_named} |",
                processes * DESCRIPTORS_EACH
            );
            ensure!(is_named || name == "Baseline", "{found:#?}");
        }
        (fault.lift)(&lab)?;
    }
    Ok(())
}
