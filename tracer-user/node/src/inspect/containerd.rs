//! containerd's own files: its records of containers, and its configuration of CNI.

use std::os::unix::fs::MetadataExt;

use serde::Deserialize;

use super::cni;
use super::procfs::{self, DescriptorInfo};
use super::root::Root;
use termtrace_core::model::node::CniSetup;
use termtrace_core::model::{Pid, names};

/// Below its root folder.
pub const DATABASE: &str = "/io.containerd.metadata.v1.bolt/meta.db";
const RECORDS: &str = "io.containerd.grpc.v1.cri/containers";
const SANDBOXES: &str = "io.containerd.grpc.v1.cri/sandboxes";
const MOST_IMPORTS: usize = 32;

/// Its `root` folder, which is where it has its database open.
pub fn root_folder(daemon: Pid) -> Option<String> {
    procfs::descriptors(daemon)
        .find_map(|(_, target)| target.strip_suffix(DATABASE).map(str::to_owned))
}

/// What a containerd has to do with a pod, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    /// It has never run a pod, as that of Docker or of a distribution's own services.
    None,
    Unknown,
    RunsPods,
    RunsIt,
}

/// A shim names its daemon too, but has gone by the time that the network is released. The records
/// stay until garbage collection.
pub fn tie(daemon: Pid, sandbox: Option<&str>) -> Tie {
    let (Some(folder), root) = (root_folder(daemon), Root { pid: daemon }) else {
        return Tie::Unknown;
    };
    let has = |path: &str| root.exists(&format!("{folder}/{path}"));
    if sandbox.is_some_and(|id| has(&format!("{SANDBOXES}/{id}"))) {
        Tie::RunsIt
    } else if has(SANDBOXES) || has(RECORDS) {
        Tie::RunsPods
    } else {
        Tie::None
    }
}

/// The ids of all containers that it has a record of.
pub fn recorded_containers(root: Root, folder: &str) -> Vec<String> {
    root.folders_in(&format!("{folder}/{RECORDS}"))
}

/// Whether its record, which is what the kubelet is told, says that a container runs.
pub fn is_recorded_as_running(root: Root, folder: &str, container: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Record {
        started_at: i64,
        finished_at: i64,
    }
    let text = root.text(&format!("{folder}/{RECORDS}/{container}/status")).unwrap_or_default();
    serde_json::from_str::<Record>(&text).is_ok_and(|it| it.started_at > 0 && it.finished_at == 0)
}

pub fn host_name(root: Root, folder: &str, sandbox: &str) -> Option<String> {
    root.text(&format!("{folder}/{SANDBOXES}/{sandbox}/hostname"))
}

/// `plugins` are the names of those that the pod's network uses.
pub fn cni_setup(root: Root, daemon: Pid, plugins: &[String]) -> Option<CniSetup> {
    Some(CniFolders::of(root, daemon)?.setup(daemon, plugins))
}

/// The same for a DEL that is still to come, which goes by the configuration as it is now.
pub fn present_cni_setup(root: Root, daemon: Pid) -> Option<CniSetup> {
    let folders = CniFolders::of(root, daemon)?;
    let config = folders.first_config().and_then(|path| root.text(&path)).unwrap_or_default();
    let plugins = cni::programs_for_del(root, &config);
    let present = plugins.iter().filter_map(|plugin| folders.locate(plugin));
    let bad_plugins = present.filter_map(|path| root.flaw_of_program(path)).collect();
    Some(CniSetup { bad_plugins, ..folders.setup(daemon, &plugins) })
}

struct CniFolders {
    root: Root,
    config: String,
    /// It is never empty.
    programs: Vec<String>,
}

impl CniFolders {
    fn of(root: Root, daemon: Pid) -> Option<Self> {
        let settings = cni_settings(root, daemon)?;
        let mut programs = settings.bin_dirs;
        programs.extend(settings.bin_dir.filter(|folder| !folder.is_empty()));
        if programs.is_empty() {
            // Distributions build containerd with one of the others as its default.
            programs = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"].map(Into::into).into();
        }
        Some(Self { root, config: settings.conf_dir.unwrap_or("/etc/cni/net.d".into()), programs })
    }

    /// The first by name is the one in use.
    fn first_config(&self) -> Option<String> {
        let is_config =
            |name: &String| [".conf", ".conflist", ".json"].iter().any(|end| name.ends_with(end));
        let name = self.root.files_in(&self.config).into_iter().find(is_config)?;
        Some(format!("{}/{name}", self.config))
    }

    fn locate(&self, plugin: &str) -> Option<String> {
        let mut paths = self.programs.iter().map(|folder| format!("{folder}/{plugin}"));
        paths.find(|path| self.root.exists(path))
    }

    fn setup(&self, daemon: Pid, plugins: &[String]) -> CniSetup {
        let missing = plugins.iter().filter(|plugin| self.locate(plugin).is_none());
        CniSetup {
            config_folder: self.config.clone(),
            has_config: self.first_config().is_some(),
            is_watched: watches(self.root, daemon, &self.config),
            missing_plugins: missing.map(|name| format!("{}/{name}", self.programs[0])).collect(),
            bad_plugins: Vec::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    imports: Vec<String>,
    plugins: toml::Table,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CniSettings {
    conf_dir: Option<String>,
    bin_dir: Option<String>,
    bin_dirs: Vec<String>,
}

/// `None` if the daemon was given a configuration that cannot be read.
fn cni_settings(root: Root, daemon: Pid) -> Option<CniSettings> {
    let arguments = procfs::risky_text(daemon, "cmdline")?;
    let mut words = arguments.split(['\0', '=']);
    let given = words.find(|word| matches!(*word, "-c" | "--config" | "-config")).and(words.next());
    let path = given.unwrap_or("/etc/containerd/config.toml");
    let read = |path: &str| toml::from_str::<Config>(&root.text(path)?).ok();
    if given.is_none() && !root.exists(path) {
        return Some(CniSettings::default());
    }
    let main = read(path)?;
    let imported: Vec<Config> = main
        .imports
        .iter()
        .flat_map(|pattern| imports(root, path, pattern))
        .take(MOST_IMPORTS)
        .filter_map(|path| read(&path))
        .collect();
    // The plugin that has the table depends on the version, and the last file has the last word.
    let tables = [&main].into_iter().chain(&imported).flat_map(|config| config.plugins.values());
    let last = tables.filter_map(|plugin| plugin.get("cni")).next_back();
    last.map_or(Some(CniSettings::default()), |table| table.clone().try_into().ok())
}

/// The files for one entry of `imports`, whose name may have a `*`.
fn imports(root: Root, importer: &str, pattern: &str) -> Vec<String> {
    let pattern = if pattern.starts_with('/') {
        pattern.into()
    } else {
        format!("{}/{pattern}", names::parent(importer))
    };
    let Some((start, end)) = names::file_name(&pattern).split_once('*') else {
        return vec![pattern];
    };
    let folder = names::parent(&pattern);
    let fitting = root
        .files_in(folder)
        .into_iter()
        .filter(|name| name.starts_with(start) && name.ends_with(end));
    fitting.map(|name| format!("{folder}/{name}")).collect()
}

fn watches(root: Root, daemon: Pid, folder: &str) -> bool {
    let Some(Ok(metadata)) = root.with_path(folder, |path| std::fs::metadata(path)) else {
        return false;
    };
    let inode = format!(" ino:{:x} ", metadata.ino());
    let mut watchers =
        procfs::descriptors(daemon).filter(|(_, target)| target.ends_with("inotify"));
    watchers.any(|(number, _)| {
        DescriptorInfo::read(daemon, number).is_some_and(|info| info.mentions(&inode))
    })
}
