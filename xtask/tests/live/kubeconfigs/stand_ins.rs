//! Stand-ins for a proxy and an OIDC identity provider, on the lab's loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConnection, StreamOwned};
use xtask::lab::Lab;

/// Gives the address. A connection for which `answer` fails is closed.
fn serve(
    lab: &Lab,
    mut answer: impl FnMut(TcpStream) -> Result<()> + Send + 'static,
) -> Result<String> {
    lab.in_its_network(|| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?.to_string();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| drop(answer(stream)))
        });
        Ok(address)
    })
}

fn take(stream: &mut impl Read, count: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn take_counted(stream: &mut impl Read) -> Result<Vec<u8>> {
    let count = take(stream, 1)?[0];
    take(stream, count.into())
}

fn take_head(stream: &mut impl Read) -> Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(take(stream, 1)?);
    }
    Ok(String::from_utf8(head)?)
}

fn relay_to_the_api_server(client: TcpStream) -> Result<()> {
    let server = TcpStream::connect("127.0.0.1:6443")?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        });
    }
    Ok(())
}

/// Leads only to `kubernetes:1`, which it takes to mean the API server. Only a proxy knows it.
pub fn socks_proxy(lab: &Lab, password: Option<&'static str>) -> Result<String> {
    serve(lab, move |mut client| {
        let method = if password.is_some() { 2 } else { 0 };
        ensure!(take(&mut client, 1)? == [5] && take_counted(&mut client)?.contains(&method));
        client.write_all(&[5, method])?;
        if let Some(password) = password {
            take(&mut client, 1)?;
            let given = [take_counted(&mut client)?, take_counted(&mut client)?];
            let is_right = given == [b"me", password.as_bytes()];
            client.write_all(&[1, u8::from(!is_right)])?;
            ensure!(is_right);
        }
        ensure!(take(&mut client, 17)? == b"\x05\x01\x00\x03\x0akubernetes\x00\x01");
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        relay_to_the_api_server(client)
    })
}

/// As [`socks_proxy`], for `me:hunter2`.
pub fn http_proxy(lab: &Lab) -> Result<String> {
    serve(lab, |mut client| {
        let head = take_head(&mut client)?;
        ensure!(
            head.starts_with("CONNECT kubernetes:1 ") && head.contains("Basic bWU6aHVudGVyMg==")
        );
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        relay_to_the_api_server(client)
    })
}

/// Puts TLS in front of the [`http_proxy`] at `address`.
pub fn https_proxy(lab: &Lab, tls: TlsAcceptor, address: String) -> Result<String> {
    serve(lab, move |client| {
        client.set_nonblocking(true)?;
        let (tls, address) = (tls.clone(), address.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let relay = async move {
            let mut client = tls.accept(tokio::net::TcpStream::from_std(client)?).await?;
            let mut proxy = tokio::net::TcpStream::connect(address).await?;
            tokio::io::copy_bidirectional(&mut client, &mut proxy).await
        };
        thread::spawn(move || runtime.block_on(relay));
        Ok(())
    })
}

/// Gives `id_token` for the refresh token `hunter2-0`, then only for `hunter2-1`, and so on.
pub fn identity_provider(lab: &Lab, tls: TlsAcceptor, id_token: String) -> Result<String> {
    let mut used = 0;
    serve(lab, move |client| {
        let endpoint = format!("https://{}/token", client.local_addr()?);
        let mut client = StreamOwned::new(ServerConnection::new(tls.config().clone())?, client);
        let head = take_head(&mut client)?;
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let form = String::from_utf8(take(&mut client, length.unwrap_or("0").parse()?)?)?;
        let given = form.split('&').find_map(|pair| pair.strip_prefix("refresh_token="));
        let (status, body) = match given {
            None => (200, json!({"token_endpoint": endpoint})),
            Some(given) if given == format!("hunter2-{used}") => {
                used += 1;
                let next = format!("hunter2-{used}");
                (200, json!({"access_token": "a", "id_token": id_token, "refresh_token": next}))
            }
            Some(given) => (400, json!({"error": "invalid_grant", "error_description": given})),
        };
        let body = body.to_string();
        let head =
            format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: application/json");
        write!(client, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        Ok(client.flush()?)
    })
}
