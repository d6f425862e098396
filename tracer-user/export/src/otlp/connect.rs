//! Opens connections to the collector: directly or through a proxy, with or without TLS.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;

use super::config::{ConfigError, Destination, Protocol, Setting};
use super::proxy::{Proxy, is_secure};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub fn connector(destination: &Destination) -> Result<HttpsConnector<Route>, ConfigError> {
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls(destination)?).https_or_http();
    let route = Route::to(destination)?;
    Ok(match destination.protocol {
        Protocol::Grpc => builder.enable_http2().wrap_connector(route),
        _ => builder.enable_http1().wrap_connector(route),
    })
}

/// What lies under the collector's own TLS. No connector here ever has to wait to be ready.
#[derive(Clone)]
pub enum Route {
    Direct(HttpConnector),
    /// The proxy is given each request.
    Forward(HttpsConnector<HttpConnector>, Uri),
    Tunnel(Tunnel<HttpsConnector<HttpConnector>>),
}

impl Route {
    fn to(destination: &Destination) -> Result<Self, ConfigError> {
        let Some(proxy) = &destination.proxy else {
            let mut direct = HttpConnector::new();
            direct.enforce_http(false);
            return Ok(Self::Direct(direct));
        };
        let to_proxy = HttpsConnectorBuilder::new()
            .with_tls_config(proxys_tls(proxy, destination)?)
            .https_or_http()
            .enable_http1()
            .build();
        if destination.is_forwarded() {
            return Ok(Self::Forward(to_proxy, proxy.uri.clone()));
        }
        let tunnel = Tunnel::new(proxy.uri.clone(), to_proxy);
        Ok(Self::Tunnel(match &proxy.credentials {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        }))
    }

    async fn open(self, collector: Uri) -> Result<Stream, BoxError> {
        let is_forwarded = matches!(self, Self::Forward(..));
        let inner = match self {
            Self::Direct(mut direct) => MaybeHttpsStream::Http(direct.call(collector).await?),
            Self::Forward(mut to_proxy, proxy) => to_proxy.call(proxy).await?,
            Self::Tunnel(mut tunnel) => tunnel.call(collector).await?,
        };
        Ok(Stream { inner, is_forwarded })
    }
}

impl Service<Uri> for Route {
    type Response = Stream;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, collector: Uri) -> Self::Future {
        Box::pin(self.clone().open(collector))
    }
}

/// It exists to tell hyper when a request must name its whole URL, as one to a proxy does.
pub struct Stream {
    inner: MaybeHttpsStream<TokioIo<TcpStream>>,
    is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.inner.connected().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

fn tls(destination: &Destination) -> Result<ClientConfig, ConfigError> {
    let certificate = destination.certificate.as_ref();
    let builder = trusting(certificate, certificate.is_none() && is_secure(&destination.uri))?;
    match (&destination.client_certificate, &destination.client_key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(chain), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(&key.1)
                .map_err(|error| key.invalid(format!("{}: {error}", key.1)))?;
            builder
                .with_client_auth_cert(certificates(chain)?, secret)
                .map_err(|error| key.invalid(error))
        }
        (Some(only), None) | (None, Some(only)) => {
            Err(only.invalid("a client certificate and its key must be set together"))
        }
    }
}

/// The client's certificate is for the collector alone.
fn proxys_tls(proxy: &Proxy, destination: &Destination) -> Result<ClientConfig, ConfigError> {
    Ok(trusting(destination.certificate.as_ref(), is_secure(&proxy.uri))?.with_no_client_auth())
}

fn trusting(
    file: Option<&Setting>,
    trusts_system: bool,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ConfigError> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = file {
        for certificate in certificates(file)? {
            roots.add(certificate).map_err(|error| file.invalid(error))?;
        }
    }
    if trusts_system {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    #[allow(
        deprecated,
        reason = "only for its lack of post-quantum key exchange; aws-lc is far heavier to build"
    )]
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("ring supports them");
    Ok(builder.with_root_certificates(roots))
}

fn certificates(file: &Setting) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    match CertificateDer::pem_file_iter(&file.1).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(file.invalid(format!("{} holds no PEM certificate", file.1)))
        }
        found => found.map_err(|error| file.invalid(format!("{}: {error}", file.1))),
    }
}
