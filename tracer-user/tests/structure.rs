//! The boundaries between the crates, and between the core's modules.
#![cfg(test)]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each may use only those before it.
const CORE_MODULES: [&str; 13] = [
    "model", "ttrpc", "facts", "runtime", "steps", "diagnose", "teardown", "journal", "wire",
    "profile", "why", "holds", "forecast",
];

/// All that a package needs in order to build, however indirectly.
fn dependencies(package: &str) -> BTreeSet<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal,build", "--prefix=none", "--package", package])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn each_crate_needs_only_what_its_job_allows() {
    for (package, needed, forbidden) in [
        ("termtrace-core", "serde", &["tokio", "clap", "libc", "rustix", "aya", "kube"][..]),
        ("termtrace-export", "termtrace-core", &["clap", "aya", "kube"]),
        ("termtrace-cluster", "termtrace-core", &["clap", "aya"]),
        ("termtrace-local", "termtrace-core", &["clap", "aya", "kube", "hyper", "rustix"]),
        ("termtrace-node", "termtrace-local", &["clap", "kube", "hyper"]),
    ] {
        let all = dependencies(package);
        assert!(all.contains(needed), "{package}: {all:?}");
        for name in &all {
            let is_a_sibling =
                name.starts_with("termtrace") && name != "termtrace-core" && name != needed;
            assert!(!is_a_sibling && !forbidden.contains(&name.as_str()), "{package} needs {name}");
        }
    }
}

fn sources(path: &Path) -> Vec<PathBuf> {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        return Vec::new();
    }
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn the_cores_modules_have_no_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("core/src");
    for entry in root.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let rank = CORE_MODULES.iter().position(|known| *known == module);
        let allowed = &CORE_MODULES[..=rank.unwrap_or_else(|| panic!("give {module} its place"))];
        for source in sources(&path) {
            for rest in std::fs::read_to_string(&source).unwrap().split("crate::").skip(1) {
                let used = rest.split(|c: char| !c.is_ascii_lowercase()).next().unwrap();
                assert!(allowed.contains(&used), "{} uses crate::{used}", source.display());
            }
        }
    }
}
