//! Proxy DHCP: tells PXE clients what to boot, and leaves addresses to the network's DHCP server.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use dhcproto::v4::{DhcpOption, Flags, Message, MessageType, Opcode, OptionCode};
use dhcproto::{Decodable, Encodable};
use kprov_kit::mac::normalize_mac;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::{Log, budget};

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
/// Where firmware asks again once it has an address.
const BOOT_SERVER_PORT: u16 = 4011;
pub const PORTS: [u16; 2] = [SERVER_PORT, BOOT_SERVER_PORT];

/// PXE's vendor option 6, with the bit that says to load the named file without a menu.
const SKIP_DISCOVERY: [u8; 4] = [6, 1, 8, 255];

#[derive(Clone)]
pub struct Proxy {
    /// The HTTP address. TFTP is on the same host.
    pub server: SocketAddrV4,
    pub tftp_dir: Option<PathBuf>,
    pub log: Log,
}

/// A socket that hears and broadcasts on one interface only.
pub fn bind(interface: &str, address: SocketAddrV4) -> Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    #[cfg(target_os = "linux")]
    socket.bind_device(Some(interface.as_bytes()))?;
    ensure!(!interface.is_empty() && cfg!(target_os = "linux"), "proxy DHCP needs Linux and the name of an interface");
    socket.set_broadcast(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(UdpSocket::from_std(socket.into())?)
}

impl Proxy {
    pub async fn serve(self, socket: UdpSocket) -> Result<()> {
        let port = socket.local_addr()?.port();
        budget::widen(&socket);
        let mut buffer = [0; 1500];
        loop {
            let Ok((length, peer)) = socket.recv_from(&mut buffer).await else { continue };
            // A decoder that trips over a stranger's packet must not end the server.
            let Ok(Ok(request)) = std::panic::catch_unwind(|| Message::from_bytes(&buffer[..length])) else { continue };
            let Some(reply) = self.answer(&request, port) else { continue };
            let to = match port {
                BOOT_SERVER_PORT => peer,
                _ if request.giaddr().is_unspecified() => SocketAddr::from((Ipv4Addr::BROADCAST, CLIENT_PORT)),
                _ => SocketAddr::from((request.giaddr(), SERVER_PORT)),
            };
            let sent = async { anyhow::Ok(socket.send_to(&reply.to_vec()?, to).await?) };
            if let Err(error) = sent.await {
                self.log.say(format!("cannot send a DHCP reply to {to}: {error}"));
            }
        }
    }

    /// Only PXE clients get an answer, and it never holds an address.
    fn answer(&self, request: &Message, port: u16) -> Option<Message> {
        let option = |code| request.opts().get(code);
        let Some(DhcpOption::ClassIdentifier(class)) = option(OptionCode::ClassIdentifier) else { return None };
        if request.opcode() != Opcode::BootRequest || request.hlen() != 6 || !class.starts_with(b"PXEClient") {
            return None;
        }
        let kind = match (port, request.opts().msg_type()?) {
            (SERVER_PORT, MessageType::Discover) => MessageType::Offer,
            (BOOT_SERVER_PORT, MessageType::Request | MessageType::Inform) => MessageType::Ack,
            _ => return None,
        };
        let mac = normalize_mac(&hex::encode(request.chaddr())).ok()?;
        let is_ipxe = matches!(option(OptionCode::UserClass), Some(DhcpOption::UserClass(name)) if name == b"iPXE");
        let architecture = match option(OptionCode::ClientSystemArchitecture) {
            Some(DhcpOption::ClientSystemArchitecture(architecture)) => u16::from(*architecture),
            _ => 0,
        };
        let file =
            if is_ipxe { Ok(format!("http://{}/boot.ipxe", self.server)) } else { self.ipxe_build(architecture) };
        let file = file.inspect_err(|error| self.log.say(format!("{mac} DHCP got no answer: {error}"))).ok()?;
        self.log.say(format!("{mac} DHCP boot {file}"));

        let (none, own) = (Ipv4Addr::UNSPECIFIED, *self.server.ip());
        let mut reply =
            Message::new_with_id(request.xid(), request.ciaddr(), none, own, request.giaddr(), request.chaddr());
        reply.set_opcode(Opcode::BootReply).set_flags(Flags::default().set_broadcast()).set_fname_str(&file);
        let options = reply.opts_mut();
        options.insert(DhcpOption::MessageType(kind));
        options.insert(DhcpOption::ServerIdentifier(own));
        options.insert(DhcpOption::ClassIdentifier(b"PXEClient".to_vec()));
        // UEFI firmware asks again on port 4011 only when the offer has no vendor options.
        if architecture == 0 || is_ipxe {
            options.insert(DhcpOption::VendorExtensions(SKIP_DISCOVERY.to_vec()));
        }
        if let Some(id) = option(OptionCode::ClientMachineIdentifier) {
            options.insert(id.clone());
        }
        Some(reply)
    }

    /// The iPXE to load over TFTP, by the architecture's number in RFC 4578 and its registry.
    fn ipxe_build(&self, architecture: u16) -> Result<String> {
        let file = match architecture {
            0 => "undionly.kpxe",
            7 | 9 => "ipxe.efi",
            11 => "ipxe-arm64.efi",
            _ => bail!("there is no iPXE for architecture {architecture}"),
        };
        let is_there = self.tftp_dir.as_ref().is_some_and(|dir| dir.join(file).is_file());
        ensure!(is_there, "its firmware needs {file} in -tftp-dir");
        Ok(file.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(kind: MessageType, class: &str, more: Option<DhcpOption>) -> Message {
        let mut message = Message::default();
        message.set_chaddr(&[0x52, 0x54, 0, 0, 0, 1]);
        let options = [DhcpOption::MessageType(kind), DhcpOption::ClassIdentifier(class.into())];
        for option in options.into_iter().chain(more) {
            message.opts_mut().insert(option);
        }
        message
    }

    fn proxy(tftp_dir: Option<PathBuf>) -> Proxy {
        Proxy { server: "192.0.2.1:8080".parse().unwrap(), tftp_dir, log: Log::new(|_, _| {}) }
    }

    #[test]
    fn sends_firmware_to_ipxe_and_ipxe_to_http() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("undionly.kpxe"), "").unwrap();
        std::fs::write(dir.path().join("ipxe.efi"), "").unwrap();
        let proxy = proxy(Some(dir.path().into()));
        let file = |kind, class, more, port| {
            let reply = proxy.answer(&request(kind, class, more), port)?;
            assert!(reply.yiaddr().is_unspecified());
            Some(String::from_utf8_lossy(reply.fname().unwrap()).into_owned())
        };
        let architecture = |number: u16| Some(DhcpOption::ClientSystemArchitecture(number.into()));
        let ipxe = Some(DhcpOption::UserClass(b"iPXE".to_vec()));
        assert_eq!(file(MessageType::Discover, "PXEClient", None, 67).unwrap(), "undionly.kpxe");
        assert_eq!(file(MessageType::Request, "PXEClient", architecture(7), 4011).unwrap(), "ipxe.efi");
        assert_eq!(file(MessageType::Discover, "PXEClient", ipxe, 67).unwrap(), "http://192.0.2.1:8080/boot.ipxe");
        assert_eq!(file(MessageType::Discover, "PXEClient", architecture(11), 67), None);
        assert_eq!(file(MessageType::Request, "PXEClient", None, 67), None);
        assert_eq!(file(MessageType::Discover, "MSFT 5.0", None, 67), None);
    }

    #[test]
    fn mangled_packets_get_no_address() {
        let ipxe = Some(DhcpOption::UserClass(b"iPXE".to_vec()));
        let valid = request(MessageType::Discover, "PXEClient", ipxe).to_vec().unwrap();
        let (mut rng, mut answered) = (fastrand::Rng::with_seed(67), 0);
        for _ in 0..3000 {
            let mut packet = valid.clone();
            for at in [rng.usize(..packet.len()), rng.usize(..4), rng.usize(240..packet.len())] {
                packet[at] = if rng.bool() { rng.u8(..) } else { packet[at] };
            }
            let decoded = std::panic::catch_unwind(|| Message::from_bytes(&packet));
            if let Some(reply) = decoded.ok().and_then(|request| proxy(None).answer(&request.ok()?, 67)) {
                assert!(Message::from_bytes(&reply.to_vec().unwrap()).unwrap().yiaddr().is_unspecified());
                answered += 1;
            }
        }
        assert!(answered > 100, "{answered}");
    }
}
