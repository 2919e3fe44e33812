//! One SIP transaction at a time, over UDP or TCP.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::time::timeout;

use super::Target;
use super::message::Response;

/// RFC 3261's T1 and T2: the first and the longest wait before a datagram is sent again.
const RESEND: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(4)];
pub const LARGEST_DATAGRAM: usize = 65_507;

pub struct Transport {
    socket: Socket,
    input: Vec<u8>,
    /// A `Via` header's value, up to its parameters.
    pub via: String,
}

enum Socket {
    Udp(UdpSocket),
    Tcp(TcpStream),
}

impl Transport {
    pub async fn open(target: &Target) -> io::Result<Self> {
        let (via, socket) = if target.tcp {
            let stream = TcpStream::connect(&target.address).await?;
            stream.set_nodelay(true)?;
            (format!("SIP/2.0/TCP {}", stream.local_addr()?), Socket::Tcp(stream))
        } else {
            // Nothing tells which of a name's addresses is listened on, and IPv4's is the likelier.
            let server = lookup_host(&target.address).await?.min_by_key(SocketAddr::is_ipv6);
            let server = server.ok_or(io::ErrorKind::NotFound)?;
            let any = if server.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
            socket.connect(server).await?;
            (format!("SIP/2.0/UDP {}", socket.local_addr()?), Socket::Udp(socket))
        };
        Ok(Self { socket, input: Vec::with_capacity(LARGEST_DATAGRAM), via })
    }

    /// Returns the final response, however long that takes.
    pub async fn exchange(&mut self, request: &[u8], branch: &str) -> io::Result<Response> {
        let mut wait = RESEND[0];
        loop {
            match &mut self.socket {
                Socket::Udp(socket) => socket.send(request).await.map(drop)?,
                Socket::Tcp(stream) => {
                    stream.write_all(request).await?;
                    return self.final_response(branch).await;
                }
            }
            if let Ok(response) = timeout(wait, self.final_response(branch)).await {
                return response;
            }
            wait = RESEND[1].min(2 * wait);
        }
    }

    async fn final_response(&mut self, branch: &str) -> io::Result<Response> {
        loop {
            while let Some((response, size)) = Response::parse(&self.input) {
                self.input.drain(..size);
                if response.answers(branch) && response.status >= 200 {
                    return Ok(response);
                }
            }
            match &mut self.socket {
                Socket::Udp(socket) => {
                    self.input.clear();
                    socket.recv_buf(&mut self.input).await?;
                }
                Socket::Tcp(_) if self.input.len() >= LARGEST_DATAGRAM => {
                    return Err(io::Error::other("what it sends is not SIP"));
                }
                Socket::Tcp(stream) => {
                    if stream.read_buf(&mut self.input).await? == 0 {
                        return Err(io::Error::other("it hung up"));
                    }
                }
            }
        }
    }
}
