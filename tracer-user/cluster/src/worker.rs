//! The thread on which the API is spoken to.
//!
//! kube runs credential plugins and reads token files with blocking calls, and a page of pods
//! takes a while to parse. None of that may hold up the caller's loop.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// The thread ends when this is dropped.
pub struct Worker {
    pub runtime: Handle,
    _alive: oneshot::Sender<()>,
}

impl Worker {
    pub fn start() -> io::Result<Self> {
        let (alive, dropped) = oneshot::channel();
        let (started, handle) = std::sync::mpsc::channel();
        // The runtime is made on its thread, since one cannot be dropped within the caller's.
        std::thread::Builder::new().name("api".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(dropped);
                    // A plugin or a name look-up may still hang on its thread.
                    runtime.shutdown_background();
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        Ok(Self { runtime: handle.recv().map_err(io::Error::other)??, _alive: alive })
    }
}
