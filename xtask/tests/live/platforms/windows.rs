//! The Windows build, under Wine.

use std::fs;
use std::process::{Command, Output};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::dist::{self, Platform};
use xtask::lab::api_server::{FOLDER, User};
use xtask::lab::{Lab, wait_for};
use xtask::objects::{FINALIZER, object};
use xtask::tools::run;
use xtask::tracer::{json_lines, patience};

/// Wine has a server, which ends with the lab.
struct Laptop {
    lab: Lab,
    programs: String,
    _folder: TempDir,
}

const WINE: [&str; 4] =
    ["WINEPREFIX=/var/lib/wine", "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml=", "wine"];

/// A stand-in for the one function of Windows 10 that Rust needs and Debian 12's Wine lacks.
const RANDOM_NUMBERS: &str = "#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(PBYTE bytes, SIZE_T size) { return RtlGenRandom(bytes, size); }";

impl Laptop {
    fn new() -> Result<Self> {
        let (lab, folder) = (Lab::start()?, tempfile::tempdir()?);
        let programs = super::unpack(Platform::WindowsAmd64, folder.path())?.display().to_string();
        // The server would otherwise keep the output of the first command open.
        lab.sh(&format!("{} wineboot --init > /dev/null 2>&1", WINE.join(" ")))?;
        let library = lab.path("/var/lib/wine/drive_c/windows/system32/bcryptprimitives.dll");
        if !library.exists() {
            let source = folder.path().join("random.c");
            fs::write(&source, RANDOM_NUMBERS)?;
            run(Command::new("x86_64-w64-mingw32-gcc")
                .arg(source)
                .args(["-shared", "-o"])
                .arg(library))?;
        }
        Ok(Self { lab, programs, _folder: folder })
    }

    /// The program is named as Windows names it, with a drive and backslashes.
    fn run(&self, program: &str, words: &str) -> Result<Output> {
        let path = format!("Z:{}/{program}", self.programs).replace('/', "\\");
        let mut wine = self.lab.command("env");
        wine.env_remove("KUBECONFIG").env_remove("KUBERNETES_SERVICE_HOST");
        Ok(wine.arg("--chdir=/run").args(WINE).arg(path).args(words.split(' ')).output()?)
    }

    fn refusal(&self, words: &str) -> Result<String> {
        let output = self.run("termtrace.exe", words)?;
        ensure!(output.status.code() == Some(2) && output.stdout.is_empty(), "{words}: {output:?}");
        Ok(String::from_utf8(output.stderr)?)
    }
}

#[test]
fn it_reads_recordings_and_says_which_commands_need_linux() -> Result<()> {
    let laptop = Laptop::new()?;
    let binary = format!("{}/termtrace.exe", laptop.programs);
    run(laptop.lab.command(super::smoke_test()).arg("env").args(WINE).arg(binary))?;
    for command in ["trace", "agent", "check", "why", "why --wait"] {
        let refusal = laptop.refusal(command)?;
        assert!(refusal.contains(&format!("`termtrace {command}` needs Linux")), "{refusal}");
    }

    let recording = "tracer-user/core/tests/recordings/contributed/crio-runc-clean.jsonl.gz";
    fs::copy(dist::workspace().join(recording), laptop.lab.path("/run/run.gz"))?;
    let refusal = laptop.refusal(r"replay run.gz --html ..\run\RUN.GZ")?;
    assert!(refusal.contains("is the same file as"), "{refusal}");
    assert!(laptop.run("termtrace.exe", "replay run.gz --html page.html")?.status.success());
    assert!(fs::read_to_string(laptop.lab.path("/run/page.html"))?.contains("bars"));
    Ok(())
}

#[test]
fn why_and_the_plugin_ask_a_real_api_server() -> Result<()> {
    let laptop = Laptop::new()?;
    let lab = &laptop.lab;
    lab.start_api_server()?;
    let mut held = object("v1", "ConfigMap", "default/held", json!({}));
    held["metadata"]["finalizers"] = json!([FINALIZER]);
    lab.create_objects(&[held])?;
    lab.kubectl("delete configmap held --wait=false")?;
    // It is where kubectl keeps it there, with that system's paths and line ends.
    let mut config: Value = serde_json::from_slice(&fs::read(lab.path(User::Admin.kubeconfig()))?)?;
    let certificate = format!("Z:{FOLDER}/apiserver.crt").replace('/', "\\");
    config["clusters"][0]["cluster"]["certificate-authority"] = certificate.into();
    let home = lab.path("/var/lib/wine/drive_c/users/root/.kube");
    fs::create_dir_all(&home)?;
    fs::write(home.join("config"), format!("{config:#}").replace('\n', "\r\n"))?;

    for program in ["termtrace.exe", "KUBECTL-TERMTRACE.EXE"] {
        let lines = wait_for("the object to be overdue", patience(), || {
            let output = laptop
                .run(program, "why configmap/held --stuck-after 1s -o json --record why.gz")?;
            ensure!(output.status.code() == Some(1), "{output:?}");
            json_lines(&output.stdout)
        })?;
        assert_eq!([&lines[0]["cause"], &lines[0]["object"]["name"]], ["finalizer-held", "held"]);
        assert_eq!(json_lines(&laptop.run(program, "replay -o json why.gz")?.stdout)?, lines);
    }
    let help = String::from_utf8(laptop.run("KUBECTL-TERMTRACE.EXE", "--help")?.stdout)?;
    assert!(help.contains("Usage: kubectl termtrace"), "{help}");
    Ok(())
}
