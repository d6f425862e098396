//! The operating systems and architectures that there are packages for.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Platform {
    LinuxAmd64,
    LinuxArm64,
    DarwinAmd64,
    DarwinArm64,
    WindowsAmd64,
}

impl Platform {
    pub const ALL: [Self; 5] = [
        Self::LinuxAmd64,
        Self::LinuxArm64,
        Self::DarwinAmd64,
        Self::DarwinArm64,
        Self::WindowsAmd64,
    ];
    pub const HOST: Self =
        if cfg!(target_arch = "aarch64") { Self::LinuxArm64 } else { Self::LinuxAmd64 };

    /// As Kubernetes, krew and OCI images name it.
    pub fn os(self) -> &'static str {
        match self {
            Self::LinuxAmd64 | Self::LinuxArm64 => "linux",
            Self::DarwinAmd64 | Self::DarwinArm64 => "darwin",
            Self::WindowsAmd64 => "windows",
        }
    }

    /// Likewise. Debian has the same names.
    pub fn arch(self) -> &'static str {
        match self {
            Self::LinuxAmd64 | Self::DarwinAmd64 | Self::WindowsAmd64 => "amd64",
            Self::LinuxArm64 | Self::DarwinArm64 => "arm64",
        }
    }

    /// Rust's name for it.
    pub fn target(self) -> &'static str {
        match self {
            Self::LinuxAmd64 => "x86_64-unknown-linux-gnu",
            Self::LinuxArm64 => "aarch64-unknown-linux-gnu",
            Self::DarwinAmd64 => "x86_64-apple-darwin",
            Self::DarwinArm64 => "aarch64-apple-darwin",
            Self::WindowsAmd64 => "x86_64-pc-windows-gnu",
        }
    }

    pub fn is_linux(self) -> bool {
        self.os() == "linux"
    }

    /// The name of a program's file.
    pub fn program(self, name: &str) -> String {
        if self == Self::WindowsAmd64 { format!("{name}.exe") } else { name.into() }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.os(), self.arch())
    }
}

impl FromStr for Platform {
    type Err = anyhow::Error;

    /// Docker's `linux/arm64` is taken too.
    fn from_str(name: &str) -> Result<Self> {
        let is_it = |platform: &Self| platform.to_string() == name.replace('/', "-");
        let names = Self::ALL.map(|platform| platform.to_string()).join(", ");
        Self::ALL.into_iter().find(is_it).with_context(|| format!("the platforms are {names}"))
    }
}
