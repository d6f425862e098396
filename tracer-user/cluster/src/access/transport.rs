//! kube's own stack of layers, put together here because kube's builder takes neither a TLS
//! configuration nor a password for a SOCKS proxy.

use http::header::AUTHORIZATION;
use http::{Request, Uri};
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::middleware::AuthLayer;
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::filter::Filter;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::token::Token;
use super::unusable;
use crate::Error;

/// Gives a stream to the API server, which is already within TLS if it leads through an HTTPS proxy.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub fn client(
    config: &Config,
    tls: ClientConfig,
    login: Option<AuthLayer>,
    mut token: Option<Token>,
) -> Result<Client, Error> {
    let mut connector = TimeoutConnector::new(with_tls(route(config, &tls)?, config, &tls)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(login)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .map_err(BoxError::from)
        .service(http);
    let authorize = move |mut request: Request<Body>| {
        if let Some(token) = &mut token {
            request.headers_mut().insert(AUTHORIZATION, token.header()?);
        }
        Ok::<_, Error>(request)
    };
    Ok(Client::new(Filter::new(service, authorize), &config.default_namespace))
}

fn with_tls<C>(inner: C, config: &Config, tls: &ClientConfig) -> Result<HttpsConnector<C>, Error> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = ServerName::try_from(name)
            .map_err(|_| unusable("the tls-server-name is no host name or address"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

/// No error quotes the proxy's URL, which may have a password in it.
fn route(config: &Config, tls: &ClientConfig) -> Result<Route, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(url) = &config.proxy_url else {
        return Ok(Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let unsupported = || unusable("the proxy's URL is not http://, https:// or socks5://");
    let matcher = Matcher::builder().all(url.to_string()).build();
    let proxy = matcher.intercept(&config.cluster_url).ok_or_else(unsupported)?;
    match proxy.uri().scheme_str() {
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), with_tls(tcp, config, tls)?);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(Route::new(tunnel.map_err(BoxError::from)))
        }
        // With either scheme, kubectl leaves it to the proxy to look up the server's name.
        Some("socks5" | "socks5h") => {
            let (host, port) = (proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16());
            let address = format!("socks5://{host}:{}", port.unwrap_or(1080));
            let mut socks = SocksV5::new(address.parse().map_err(unusable)?, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)))
        }
        _ => Err(unsupported()),
    }
}
