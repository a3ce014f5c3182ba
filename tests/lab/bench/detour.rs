//! The simulator's AWS endpoint, with DescribeCluster naming a real API server, so that clients go straight there.

use std::convert::Infallible;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::server::Server;

/// Its URL. It serves for as long as the runtime lasts.
pub async fn open(aws: &str, server: &Server) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let authority = json!({"data": BASE64_STANDARD.encode(&server.authority)});
    let patch = json!({"cluster": {"endpoint": server.url, "certificateAuthority": authority}});
    let onward = (server.client.clone(), aws.to_owned(), patch);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let onward = onward.clone();
            let service = service_fn(move |request| pass_on(request, onward.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    url
}

async fn pass_on(
    request: http::Request<Incoming>,
    (client, aws, patch): (reqwest::Client, String, Value),
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let describes = head.uri.path().strip_prefix("/clusters/").is_some_and(|name| !name.contains('/'));
    let body = body.collect().await.unwrap().to_bytes();
    let onward = client.request(head.method, format!("{aws}{}", head.uri)).headers(head.headers).body(body);
    let reply = onward.send().await.unwrap();

    let (status, mut headers) = (reply.status(), reply.headers().clone());
    let mut body = reply.bytes().await.unwrap();
    if describes {
        let mut description: Value = serde_json::from_slice(&body).unwrap();
        json_patch::merge(&mut description, &patch);
        body = description.to_string().into();
    }
    headers.remove(CONTENT_LENGTH);
    let mut response = http::Response::new(Full::new(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}
