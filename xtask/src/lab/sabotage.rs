//! Faults in the runtime and in CNI, each aimed at one container or sandbox.

use std::fs;

use anyhow::{Context, Result};

use super::Lab;

impl Lab {
    /// Makes the runtime wrapper source `snippet` before it runs runc for this container or sandbox.
    /// The snippet sees `$verb` (`kill`, `delete`...), `$id`, `$RUNC` and runc's arguments in `"$@"`.
    pub fn sabotage_runtime(&self, id: &str, snippet: &str) -> Result<()> {
        self.sabotage("runtime", id, snippet)
    }

    pub fn repair_runtime(&self, id: &str) -> Result<()> {
        self.repair("runtime", id)
    }

    /// Makes the CNI plugin `lab-plugin` source `snippet` on this sandbox's DEL.
    pub fn sabotage_cni(&self, sandbox_id: &str, snippet: &str) -> Result<()> {
        self.sabotage("cni", sandbox_id, snippet)
    }

    pub fn repair_cni(&self, sandbox_id: &str) -> Result<()> {
        self.repair("cni", sandbox_id)
    }

    fn sabotage(&self, part: &str, id: &str, snippet: &str) -> Result<()> {
        let path = self.path(format!("/run/lab/sabotage-{part}/{id}"));
        // Renamed into place, so that no script sources half of it.
        let partial = path.with_extension("partial");
        fs::write(&partial, snippet)?;
        Ok(fs::rename(partial, path)?)
    }

    fn repair(&self, part: &str, id: &str) -> Result<()> {
        fs::remove_file(self.path(format!("/run/lab/sabotage-{part}/{id}")))
            .with_context(|| format!("repairing the {part} of {id}"))
    }
}
