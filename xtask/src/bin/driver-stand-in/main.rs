//! A stand-in for the node plugin of a CSI or a DRA driver, which registers with a real kubelet.
//!
//! As CSI, it publishes a tmpfs, or the block device whose path is the volume's handle. As DRA, it
//! prepares any claim and gives it no device. While there is a file `refuse` beside its socket, it
//! refuses to unpublish or to unprepare, with that file's text as the reason.

mod registrar;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::future::ready;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Result, bail};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount, umount};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic_prost::ProstCodec;

use registrar::PluginInfo;

const USAGE: &str = "usage: driver-stand-in csi|dra NAME KUBELET_ROOT NODE";

#[derive(Message)]
struct NodeInfo {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct Publish {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "4")]
    target: String,
    #[prost(message, optional, tag = "5")]
    capability: Option<Capability>,
}

#[derive(Message)]
struct Capability {
    #[prost(message, optional, tag = "1")]
    block: Option<()>,
}

#[derive(Message)]
struct Unpublish {
    #[prost(string, tag = "2")]
    target: String,
}

#[derive(Message)]
struct Claims {
    #[prost(message, repeated, tag = "1")]
    claims: Vec<Claim>,
}

#[derive(Message)]
struct Claim {
    #[prost(string, tag = "2")]
    uid: String,
}

/// By each claim's UID. An empty result is a success.
#[derive(Message)]
struct ClaimResults {
    #[prost(btree_map = "string, message", tag = "1")]
    results: BTreeMap<String, ()>,
}

struct Driver {
    node: String,
    refusal: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [api, name, root, node] = &args[..] else { bail!(USAGE) };
    let (kind, version) = match api.as_str() {
        "csi" => ("CSIPlugin", "1.0.0"),
        "dra" => ("DRAPlugin", "v1.DRAPlugin"),
        _ => bail!(USAGE),
    };
    let folder = format!("{root}/plugins/{name}");
    fs::create_dir_all(&folder)?;
    let endpoint = format!("{folder}/{api}.sock");
    let own = listen(&endpoint)?;
    own.set_nonblocking(true)?;
    let info = PluginInfo {
        kind: kind.into(),
        name: name.into(),
        endpoint,
        versions: vec![version.into()],
    };
    registrar::start(listen(&format!("{root}/plugins_registry/{name}-reg.sock"))?, &info);
    let driver = Driver { node: node.into(), refusal: Path::new(&folder).join("refuse") };
    serve(own.try_into()?, Arc::new(driver)).await
}

fn listen(path: &str) -> Result<UnixListener> {
    if fs::exists(path)? {
        fs::remove_file(path)?;
    }
    Ok(UnixListener::bind(path)?)
}

async fn serve(listener: tokio::net::UnixListener, driver: Arc<Driver>) -> Result<()> {
    loop {
        let (stream, driver) = (TokioIo::new(listener.accept().await?.0), driver.clone());
        let service = service_fn(move |request| {
            let driver = driver.clone();
            async move { Ok::<_, Infallible>(driver.answer(request).await) }
        });
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service));
    }
}

impl Driver {
    async fn answer(&self, request: hyper::Request<Incoming>) -> hyper::Response<Body> {
        let path = request.uri().path().to_owned();
        match path.rsplit('/').next().unwrap_or_default() {
            "NodeGetCapabilities" => unary(request, |()| Ok(())).await,
            "NodeGetInfo" => unary(request, |()| Ok(NodeInfo { id: self.node.clone() })).await,
            "NodePublishVolume" => unary(request, publish).await,
            "NodeUnpublishVolume" => {
                unary(request, |call| self.agree().and_then(|()| unpublish(call))).await
            }
            "NodePrepareResources" => unary(request, |call| Ok(all_done(call))).await,
            "NodeUnprepareResources" => {
                unary(request, |call| self.agree().map(|()| all_done(call))).await
            }
            _ => Status::unimplemented(path).into_http(),
        }
    }

    fn agree(&self) -> Result<()> {
        match fs::read_to_string(&self.refusal) {
            Ok(reason) => bail!("{}", reason.trim()),
            Err(_) => Ok(()),
        }
    }
}

fn publish(Publish { volume, target, capability }: Publish) -> Result<()> {
    let (source, filesystem, flags) = if capability.is_some_and(|wanted| wanted.block.is_some()) {
        fs::write(&target, "")?;
        (volume.as_str(), None, MsFlags::MS_BIND)
    } else {
        fs::create_dir_all(&target)?;
        ("stand-in", Some("tmpfs"), MsFlags::empty())
    };
    Ok(mount(Some(source), target.as_str(), filesystem, flags, None::<&str>)?)
}

/// Like many real drivers, it leaves a mount point that is a folder for the kubelet to remove.
fn unpublish(Unpublish { target }: Unpublish) -> Result<()> {
    match umount(target.as_str()) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => {}
        Err(error) => return Err(error.into()),
    }
    if Path::new(&target).is_file() {
        fs::remove_file(target)?;
    }
    Ok(())
}

fn all_done(Claims { claims }: Claims) -> ClaimResults {
    ClaimResults { results: claims.into_iter().map(|claim| (claim.uid, ())).collect() }
}

async fn unary<Call, Reply>(
    request: hyper::Request<Incoming>,
    handle: impl Fn(Call) -> Result<Reply> + Send,
) -> hyper::Response<Body>
where
    Call: Message + Default + 'static,
    Reply: Message + 'static,
{
    tonic::server::Grpc::new(ProstCodec::default()).unary(Method(handle), request).await
}

/// A function as the service of one gRPC method.
struct Method<F>(F);

impl<Call, Reply, F> tonic::codegen::Service<tonic::Request<Call>> for Method<F>
where
    F: Fn(Call) -> Result<Reply>,
{
    type Response = tonic::Response<Reply>;
    type Error = Status;
    type Future = std::future::Ready<Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: tonic::Request<Call>) -> Self::Future {
        let reply = self.0(request.into_inner()).map(tonic::Response::new);
        ready(reply.map_err(|error| Status::internal(error.to_string())))
    }
}
