//! A blocking CRI client with kubelet's deadlines.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::Daemon;
use super::crio::wire;
use super::messages::{
    AttachRequest, ExecSyncRequest, ExecSyncResponse, Id, ImageStatus, StopContainerRequest,
};

/// kubelet's `runtimeRequestTimeout`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Cri {
    runtime: Arc<Runtime>,
    channel: Channel,
    /// The socket of the stand-in for CRI-O, which takes the calls without gRPC.
    stand_in: Option<PathBuf>,
    cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Cri {
    /// Connects on first use, and again whenever containerd has restarted.
    pub(super) fn new(socket: &Path, daemon: Daemon) -> Result<Self> {
        // A worker keeps the connection running between calls, so that cancellations are sent.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
        let channel = runtime.block_on(async { endpoint.connect_lazy() });
        let stand_in = (daemon == Daemon::CrioStandIn).then(|| socket.to_owned());
        Ok(Self { runtime: Arc::new(runtime), channel, stand_in, cancelled: Arc::new(|| false) })
    }

    /// A client whose calls are cancelled once `cancelled` returns true.
    pub fn until(&self, cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { cancelled: Arc::new(cancelled), ..self.clone() }
    }

    pub fn require_ready(&self) -> Result<()> {
        self.send("RuntimeService/Status", (), Duration::from_secs(5))
    }

    pub fn require_image(&self, name: &str) -> Result<()> {
        let request = ImageStatus { image: Some(Id { id: name.into() }) };
        let reply: ImageStatus = self.send("ImageService/ImageStatus", request, REQUEST_TIMEOUT)?;
        reply.image.map(drop).context("no such image")
    }

    pub fn pull(&self, name: &str) -> Result<()> {
        let request = ImageStatus { image: Some(Id { id: name.into() }) };
        self.send("ImageService/PullImage", request, REQUEST_TIMEOUT)
    }

    /// Makes a call that returns the id of what it made.
    pub fn create(&self, method: &str, request: impl Message + 'static) -> Result<String> {
        let reply: Id = self.send(&format!("RuntimeService/{method}"), request, REQUEST_TIMEOUT)?;
        Ok(reply.id)
    }

    /// Makes a call that takes an id and returns nothing.
    pub fn act(&self, method: &str, id: &str) -> Result<()> {
        self.send(&format!("RuntimeService/{method}"), Id { id: id.into() }, REQUEST_TIMEOUT)
    }

    pub fn stop_container(&self, id: &str, grace: u32) -> Result<()> {
        let request = StopContainerRequest { container_id: id.into(), timeout: grace.into() };
        let deadline = REQUEST_TIMEOUT + Duration::from_secs(grace.into());
        self.send("RuntimeService/StopContainer", request, deadline)
    }

    /// The URL at which a container's standard output is streamed.
    pub fn attach(&self, id: &str) -> Result<String> {
        self.create("Attach", AttachRequest { container_id: id.into(), stdout: true })
    }

    pub fn exec_sync(&self, id: &str, argv: &[&str], timeout: u32) -> Result<ExecSyncResponse> {
        let cmd = argv.iter().map(|arg| arg.to_string()).collect();
        let request = ExecSyncRequest { container_id: id.into(), cmd, timeout: timeout.into() };
        let deadline = REQUEST_TIMEOUT + Duration::from_secs(timeout.into());
        self.send("RuntimeService/ExecSync", request, deadline)
    }

    fn send<Q, R>(&self, method: &str, message: Q, deadline: Duration) -> Result<R>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        if let Some(socket) = &self.stand_in {
            let start = Instant::now();
            let gives_up = || (self.cancelled)() || start.elapsed() > deadline;
            let reply = wire::call(socket, method, &message.encode_to_vec(), gives_up);
            return Ok(R::decode(&reply.with_context(|| method.to_owned())?[..])?);
        }
        let mut request = Request::new(message);
        // This becomes grpc-timeout, which containerd passes on to the shim.
        request.set_timeout(deadline);
        let call = async {
            let mut client = Grpc::new(self.channel.clone());
            client.ready().await?;
            let path = format!("/runtime.v1.{method}").parse()?;
            anyhow::Ok(client.unary(request, path, ProstCodec::default()).await?.into_inner())
        };
        let cancellation = async {
            while !(self.cancelled)() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let reply = self.runtime.block_on(async {
            tokio::select! {
                reply = call => reply,
                () = cancellation => bail!("cancelled"),
            }
        });
        reply.with_context(|| method.to_owned())
    }
}

/// To kubelet, what no longer exists has been stopped.
pub fn ignore_not_found(result: Result<()>) -> Result<()> {
    result.or_else(|error| match error.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::NotFound => Ok(()),
        _ => Err(error),
    })
}
