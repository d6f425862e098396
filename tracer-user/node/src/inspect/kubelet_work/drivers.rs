//! Whether a CSI or a DRA driver runs on this node, going by its sockets under the kubelet's root.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Deserialize;

use crate::inspect::processes;
use crate::inspect::procfs::Status;
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::kubelet_work::Driver;
use termtrace_core::model::names::{CSI_PLUGIN, PodVolume};

/// The driver of a CSI volume, which the kubelet has noted in a file beside it.
pub fn of_volume(root: Root, volume: &PodVolume) -> Option<Driver> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VolumeData {
        driver_name: String,
    }
    if volume.plugin != Some(CSI_PLUGIN) || volume.inside {
        return None;
    }
    let PodVolume { kubelet_root, pod_uid, name, .. } = volume;
    let folder = if volume.is_block {
        format!("plugins/kubernetes.io/csi/volumeDevices/{name}/data")
    } else {
        format!("pods/{pod_uid}/volumes/{CSI_PLUGIN}/{name}")
    };
    let text = root.text(&format!("{kubelet_root}/{folder}/vol_data.json"))?;
    let data: VolumeData = serde_json::from_str(&text).ok()?;
    Some(driver(root, kubelet_root, data.driver_name, "csi"))
}

pub fn dra(root: Root, kubelet_root: &str, name: String) -> Driver {
    driver(root, kubelet_root, name, "dra")
}

/// A driver's own socket is usually `csi.sock`, `dra.sock` or `dra-UID.sock`. `prefix` says which.
fn driver(root: Root, kubelet_root: &str, name: String, prefix: &str) -> Driver {
    let own_folder = format!("{kubelet_root}/plugins/{name}");
    let mut own = root.files_in(&own_folder);
    own.retain(|file| file.starts_with(prefix) && file.ends_with(".sock"));
    // The registrar is a sidecar that can outlive the driver, so the driver's own socket decides
    // where it has the usual path.
    if !own.is_empty() {
        let connection = connect_to_any(root, &own_folder, &own);
        let listening = connection.is_some();
        let listener = connection.and_then(|socket| Status::read(listener_of(&socket)?));
        let process = listener.as_ref().map(processes::outline);
        return Driver { name, listening, may_listen_elsewhere: false, process };
    }
    let registry = format!("{kubelet_root}/plugins_registry");
    let (named, others): (Vec<_>, Vec<_>) =
        root.files_in(&registry).into_iter().partition(|file| file.contains(&name));
    Driver {
        listening: connect_to_any(root, &registry, &named).is_some(),
        may_listen_elsewhere: others.iter().any(|file| !file.ends_with("-reg.sock")),
        process: None,
        name,
    }
}

/// Nothing is sent. The listener is in another network namespace, where no table of this one shows it.
fn connect_to_any(root: Root, folder: &str, files: &[String]) -> Option<OwnedFd> {
    files.iter().find_map(|file| root.with_path(&format!("{folder}/{file}"), connect)?)
}

/// Only a refusal shows that nothing listens. A listener whose queue is full gives another error.
fn connect(path: &str) -> Option<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    match rustix::net::connect(&socket, &SocketAddrUnix::new(path).ok()?) {
        Err(Errno::CONNREFUSED) => None,
        _ => Some(socket),
    }
}

/// rustix's own call cannot return the pid 0, which the kernel gives for a peer that it cannot name.
#[allow(unsafe_code, reason = "a system call")]
fn listener_of(socket: &OwnedFd) -> Option<Pid> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: The socket is open, and the kernel writes at most `len` bytes, which `peer` has.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &raw mut len)
    };
    if result != 0 || peer.pid == 0 {
        return None;
    }
    peer.pid.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_drivers_own_socket_outweighs_its_registrars_and_names_its_process() {
        let kubelet = tempfile::tempdir_in("/tmp").unwrap();
        let listen = |path: &str| {
            let path = kubelet.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            UnixListener::bind(path).unwrap()
        };
        let own = std::process::id();
        let look = || {
            let found = dra(Root { pid: own }, kubelet.path().to_str().unwrap(), "gpu.lab".into());
            (found.listening, found.may_listen_elsewhere, found.process.map(|process| process.pid))
        };
        let _other = listen("plugins_registry/disk.lab-reg.sock");
        assert_eq!(look(), (false, false, None));
        let _unusual = listen("plugins_registry/plugin.sock");
        assert_eq!(look(), (false, true, None));
        let _registrar = listen("plugins_registry/gpu.lab-reg.sock");
        assert_eq!(look(), (true, true, None));
        let socket = listen("plugins/gpu.lab/dra.sock");
        assert_eq!(look(), (true, false, Some(own)));
        // A child that another test is starting may hold a copy, so closing it would not be enough.
        rustix::net::shutdown(&socket, rustix::net::Shutdown::Both).unwrap();
        assert_eq!(look(), (false, false, None));
    }
}
