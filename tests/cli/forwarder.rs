//! A tunnel from one loopback port to another, which remembers what its clients sent.

use std::io::{
    Read, Write, {self},
};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Forwarder {
    /// The target's URL, on the forwarder's port.
    pub url: String,
    sent: Arc<Mutex<Vec<u8>>>,
}

impl Forwarder {
    pub fn to(url: &str) -> Self {
        let (scheme, target) = url.split_once("://").unwrap();
        let target: SocketAddr = target.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let sent = Arc::<Mutex<Vec<u8>>>::default();
        let record = sent.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let record = record.clone();
                thread::spawn(move || forward(&client, target, &record));
            }
        });
        Self { url, sent }
    }

    pub fn sent(&self) -> String {
        String::from_utf8_lossy(&self.sent.lock().unwrap()).into()
    }
}

fn forward(mut client: &TcpStream, target: SocketAddr, record: &Mutex<Vec<u8>>) -> io::Result<()> {
    let mut server = TcpStream::connect(target)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back).and_then(|_| back.shutdown(Shutdown::Both)));
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        record.lock().unwrap().extend(&buffer[..length]);
        server.write_all(&buffer[..length])?;
    }
    server.shutdown(Shutdown::Both)
}
