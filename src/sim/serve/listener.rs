//! HTTP/1 on a free loopback port.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ekslift_model::clock::Clock;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::ServeError;
use crate::Dropped;

/// As on a real API server.
const LARGEST_BODY: usize = 3 << 20;

type AnyError = Box<dyn Error + Send + Sync>;

/// A TCP listener on a free loopback port, which serves HTTP/1.
pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
}

impl Listener {
    pub async fn bind() -> Result<Self, ServeError> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(ServeError::Listen)?;
        Ok(Self { address: socket.local_addr().map_err(ServeError::Listen)?, socket })
    }

    /// Never ends. Where `answer` gives `Dropped`, the connection is closed with no reply.
    pub async fn serve<A, F, B>(self, tls: Option<Arc<ServerConfig>>, answer: A)
    where
        A: Fn(http::Request<Bytes>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<http::Response<B>, Dropped>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<AnyError>> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            match self.socket.accept().await {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, tls.clone(), answer.clone()))),
                // Out of file descriptors, most likely, until a client hangs up.
                Err(_) => Clock::system().sleep(Duration::from_millis(50)).await,
            }
        }
    }
}

async fn converse<A, F, B>(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    answer: A,
) -> Result<(), AnyError>
where
    A: Fn(http::Request<Bytes>) -> F + Send + Sync,
    F: Future<Output = Result<http::Response<B>, Dropped>>,
    B: Body<Data = Bytes, Error: Into<AnyError>> + 'static,
{
    stream.set_nodelay(true)?;
    let answer = &answer;
    let service = service_fn(|request: http::Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, LARGEST_BODY).collect().await.map_err(|_| Dropped)?;
        answer(http::Request::from_parts(head, body.to_bytes())).await
    });
    let http = http1::Builder::new();
    match tls {
        Some(tls) => {
            let stream = TlsAcceptor::from(tls).accept(stream).await?;
            Ok(http.serve_connection(TokioIo::new(stream), service).await?)
        }
        None => Ok(http.serve_connection(TokioIo::new(stream), service).await?),
    }
}
