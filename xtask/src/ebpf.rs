//! Compiles the probes with stable Rust, and the tools that this takes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use xtask::tools::{self, apt_install, cached};

use crate::{announce, cargo, show, workspace};

const OBJECT: &str = "tracer-user/probes.o";
/// The digests of the object and its sources, by which `cargo test` knows that it is stale.
const DIGESTS: &str = "tracer-user/probes.sha256";
const LINKER_VERSION: &str = "0.13.0";
/// It must read the bitcode of rustc's own LLVM.
const LLVM: u32 = 22;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint the probes, and fail if the object is not what they compile to
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let library = tools::rust_source()?;
    apt_install(&[&format!("llvm-{LLVM}-dev")])?;
    let llvm = PathBuf::from(format!("/usr/lib/llvm-{LLVM}/bin"));
    let linker = linker(&llvm)?;
    let target = workspace().join("target/bpf");

    let build = |verb| -> Result<Command> {
        let mut command = cargo(&[
            verb,
            "--locked",
            "--package=tracer-ebpf",
            "--features=probes",
            "--profile=probes",
        ]);
        command
            .args(["--target=bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
            .arg(&target);
        // No BPF target ships with a compiled `core`. These let stable Rust build it from `library`.
        command.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", &library);
        command
            .env("PATH", path_with(&linker)?)
            .env("CARGO_ENCODED_RUSTFLAGS", rustflags(&library)?.join("\x1f"));
        Ok(command)
    };
    if args.check {
        announce("Linting the probes");
        show(build("clippy")?.args(["--", "-D", "warnings"]))?;
    }
    announce("Compiling the probes");
    show(&mut build("build")?)?;
    let stripped = target.join("probes.o");
    // BTF stays. The rest of the debug information names this machine's folders.
    tools::run(
        Command::new(llvm.join("llvm-objcopy"))
            .arg("--strip-debug")
            .arg(target.join("bpfel-unknown-none/probes/probes"))
            .arg(&stripped),
    )?;

    let compiled = fs::read(stripped)?;
    require_portable(&compiled)?;

    let object = workspace().join(OBJECT);
    if args.check {
        ensure!(
            compiled == fs::read(object)?,
            "{OBJECT} is stale: run `cargo xtask build-ebpf` and commit it"
        );
        announce(&format!("{OBJECT} is up to date"));
    } else {
        fs::write(object, compiled)?;
        write_digests()?;
        announce(&format!("Wrote {OBJECT}"));
    }
    Ok(())
}

fn write_digests() -> Result<()> {
    let files = format!(
        "{OBJECT} tracer-ebpf/Cargo.toml $(find tracer-ebpf/src -name '*.rs' | LC_ALL=C sort)"
    );
    let mut sha256sum = Command::new("sh");
    sha256sum.args(["-ec", &format!("sha256sum {files}")]).current_dir(workspace());
    Ok(fs::write(workspace().join(DIGESTS), tools::run(&mut sha256sum)?)?)
}

/// A mangled name has a hash of the folder that the standard library's source is in.
fn require_portable(object: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(object);
    let is_of_this_machine = |string: &&str| {
        string.starts_with("_RN")
            || string.starts_with("_ZN")
            || (string.starts_with('/') && string.ends_with(".rs"))
    };
    match text.split('\0').find(is_of_this_machine) {
        Some(string) => bail!("another machine would not build the same object: it holds {string}"),
        None => Ok(()),
    }
}

/// The paths are remapped so that every machine builds the same bytes.
fn rustflags(library: &Path) -> Result<Vec<String>> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("no home folder")?;
    // The folder of a registry's sources is named after its address.
    let registries = fs::read_dir(cargo_home.join("registry/src"))?
        .flatten()
        .map(|entry| (entry.path(), "crates"));
    let prefixes = [(workspace().to_owned(), "."), (library.to_owned(), "library")]
        .into_iter()
        .chain(registries);
    let remaps = prefixes.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    // aya wants an architecture, though the probes use nothing that depends on it.
    Ok([r#"--cfg=bpf_target_arch="x86_64""#, "-Clink-arg=--btf"]
        .map(String::from)
        .into_iter()
        .chain(remaps)
        .collect())
}

fn linker(llvm: &Path) -> Result<PathBuf> {
    let root = cached(&format!("bpf-linker-{LINKER_VERSION}"), |root| {
        announce("Building bpf-linker, once");
        let mut install = cargo(&[
            "install",
            "bpf-linker",
            "--locked",
            "--no-default-features",
            "--version",
            LINKER_VERSION,
        ]);
        show(
            install
                .arg(format!("--features=llvm-{LLVM}"))
                .arg("--root")
                .arg(root)
                .env("PATH", path_with(llvm)?),
        )
    })?;
    Ok(root.join("bin"))
}

fn path_with(folder: &Path) -> Result<std::ffi::OsString> {
    Ok(env::join_paths(
        [folder.to_owned()]
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())),
    )?)
}
