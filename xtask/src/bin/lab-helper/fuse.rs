//! A FUSE server that stops answering. The connection ends with its process, which frees its clients.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};

const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const WRITE: u32 = 16;
const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_644;

pub struct Server {
    device: File,
    mode: u32,
}

impl Server {
    /// On a file, the whole file system is that one file.
    pub fn mount(path: &str) -> Result<Self> {
        let mode = if std::fs::metadata(path)?.is_dir() { FOLDER } else { FILE };
        let device = File::options().read(true).write(true).open("/dev/fuse")?;
        let options = format!("fd={},rootmode={mode:o},user_id=0,group_id=0", device.as_raw_fd());
        mount(Some("dead"), path, Some("fuse"), MsFlags::empty(), Some(options.as_str()))?;
        let mut server = Self { device, mode };
        // `fuse_init_out`: the major and the minor version, and defaults for the rest.
        let (_, unique) = server.take_request()?;
        server.reply(
            unique,
            0,
            &[&7u32.to_ne_bytes()[..], &31u32.to_ne_bytes(), &[0; 56]].concat(),
        )?;
        Ok(server)
    }

    /// Gives its opcode and its id. A request that was read cannot be taken back, so not even
    /// SIGKILL frees its caller.
    pub fn take_request(&mut self) -> Result<(u32, u64)> {
        let mut request = vec![0; 1 << 17];
        let length = self.device.read(&mut request)?;
        let header = request[..length].get(4..16).context("a short request")?;
        Ok((
            u32::from_ne_bytes(header[..4].try_into()?),
            u64::from_ne_bytes(header[4..].try_into()?),
        ))
    }

    /// Lets its file be opened, and never answers a write.
    pub fn serve_all_but_writes(&mut self) -> Result<()> {
        loop {
            match self.take_request()? {
                (WRITE, _) => {}
                (OPEN, unique) => self.reply(unique, 0, &[0; 16])?,
                (GETATTR, unique) => {
                    // `fuse_attr_out`, with only the mode and the number of links set.
                    let mut attributes = [0; 104];
                    attributes[76..80].copy_from_slice(&self.mode.to_ne_bytes());
                    attributes[80..84].copy_from_slice(&1u32.to_ne_bytes());
                    self.reply(unique, 0, &attributes)?;
                }
                // Some requests take no reply, and the kernel refuses one.
                (_, unique) => drop(self.reply(unique, -nix::libc::ENOSYS, &[])),
            }
        }
    }

    fn reply(&mut self, unique: u64, error: i32, body: &[u8]) -> Result<()> {
        let length = 16 + body.len() as u32;
        let reply = [&length.to_ne_bytes()[..], &error.to_ne_bytes(), &unique.to_ne_bytes(), body];
        Ok(self.device.write_all(&reply.concat())?)
    }
}
