//! Real conmon and crun in CRI-O's layout, driven by a stand-in for CRI-O itself.

use anyhow::Result;
use xtask::faults::{healthy, until};
use xtask::lab::Lab;
use xtask::tracer::patience;

fn lab() -> Result<Lab> {
    Lab::builder().crio_stand_in().start()
}

#[test]
fn the_stand_in_keeps_a_stopped_container_until_it_is_removed() -> Result<()> {
    let lab = lab()?;
    let pod = lab.run_pod(&healthy("web"))?;
    let app = &pod.containers[0];
    let conmon = lab.parent_of(app.pid)?;
    let facts = lab.sh(&format!(
        "cat /proc/{}/comm /proc/{conmon}/comm; readlink /proc/{conmon}/cwd; \
         basename $(cat /proc/{conmon}/cgroup); basename $(cat /proc/{}/cgroup)",
        lab.containerd_pid(),
        app.pid,
    ))?;
    let (id, bundle) = (&app.id, app.bundle.display());
    assert_eq!(facts, format!("crio\nconmon\n{bundle}\ncrio-conmon-{id}\ncrio-{id}"));

    lab.delete_pod(&pod).wait(patience())?;
    assert_eq!(until(&lab, &format!("cat /var/run/crio/exits/{id}"))?, "0");
    let kept = [lab.path(&app.bundle), lab.path(format!("/run/crun/{id}"))];
    assert!(kept.iter().all(|path| path.exists()));
    lab.remove_sandbox(&pod.sandbox_id)?;
    assert!(!kept.iter().any(|path| path.exists()));
    Ok(())
}
