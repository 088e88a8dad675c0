//! The boot server: matchbox's HTTP and gRPC APIs, and optionally proxy DHCP and TFTP.

mod budget;
mod certificates;
mod configs;
mod connections;
mod dhcp;
mod files;
mod flatcar;
mod grpc;
mod http;
mod log;
mod mirror;
mod render;
mod tftp;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use futures::future::{BoxFuture, FutureExt, try_join_all};
use kprov_contract::prelude::*;
use tokio::net::UdpSocket;

use crate::matchbox::Directory;
use budget::Budget;
use connections::{Room, listen};
use files::Files;
pub use flatcar::Source as FlatcarSource;
pub use log::Log;
use mirror::Groups;

pub struct Options {
    pub data_dir: PathBuf,
    pub address: String,
    /// By default, `assets` in the data directory.
    pub assets_dir: Option<PathBuf>,
    pub rpc_address: Option<String>,
    /// By default, `tls` in the data directory.
    pub tls_dir: Option<PathBuf>,
    /// More names for a generated server certificate.
    pub tls_names: Vec<String>,
    pub tftp_dir: Option<PathBuf>,
    /// By default, port 69 of the HTTP address.
    pub tftp_address: Option<String>,
    /// The interface on which to answer PXE clients.
    pub proxy_dhcp: Option<String>,
    /// `None` leaves machines to fetch Flatcar's images for themselves.
    pub flatcar: Option<FlatcarSource>,
}

/// Opens every socket, logs `ready`, and serves until one of them fails.
pub fn run(options: Options, log: &Log) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(budget::FILE_THREADS).enable_all().build()?;
    let outcome = runtime.block_on(serve(options, log.clone()));
    runtime.shutdown_background();
    log.flush();
    outcome
}

async fn serve(options: Options, log: Log) -> Result<()> {
    let data_dir = &options.data_dir;
    std::fs::create_dir_all(data_dir).with_context(|| format!("cannot use {} for data", data_dir.display()))?;
    let store = Directory::new(Path::new(""), data_dir);
    for dir in options.assets_dir.iter().chain(&options.tftp_dir) {
        ensure!(dir.is_dir(), "{} is not a directory", dir.display());
    }
    let assets = options.assets_dir.clone().unwrap_or_else(|| data_dir.join("assets"));
    let tls_dir = options.tls_dir.clone().unwrap_or_else(|| data_dir.join("tls"));
    let mut services: Vec<BoxFuture<Result<()>>> = Vec::new();
    let budget = Budget::claim();
    let (room, files) = (Room::new(budget.connections, log.clone()), Files::new(budget.files));
    let groups = Arc::new(Groups::new(store.clone(), log.clone()));
    if let Err(error) = groups.look(|_, complete| Ok(complete?)).await {
        log.say(format!("no machine can boot until this is mended: {error}"));
    }
    let cache = data_dir.join(flatcar::FOLDER);
    let images = options.flatcar.map(|source| flatcar::Images::new(cache, source, store.clone(), log.clone()));
    let images = images.transpose()?;
    services.extend(images.clone().map(|images| images.fetch_ahead().boxed()));

    let listener = listen(&options.address).await?;
    let http_address = listener.local_addr()?;
    log.say(format!("HTTP on {http_address}; boot machines from http://{http_address}/boot.ipxe"));
    let public: Vec<_> = options.tftp_dir.iter().chain([&assets]).cloned().collect();
    let site = http::Site { store: store.clone(), groups: groups.clone(), assets, files: files.clone(), images };
    services.push(http::serve(listener, room.clone(), site, log.clone()).boxed());

    if let Some(address) = &options.rpc_address {
        let listener = listen(address).await?;
        let host = address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let tls = certificates::load_or_generate(&tls_dir, host, &options.tls_names, &log)?;
        log.say(format!("gRPC on {}; the certificates are in {}", listener.local_addr()?, tls_dir.display()));
        services.push(grpc::serve(listener, room, tls, grpc::Api { store, groups, log: log.clone() }).boxed());
    }
    for public in public.iter().filter_map(|dir| dir.canonicalize().ok()) {
        if tls_dir.canonicalize().is_ok_and(|keys| keys.starts_with(&public)) {
            bail!("{} would be served to anyone, and it holds the TLS keys; move it or -tls-dir", public.display());
        }
    }

    if let Some(dir) = options.tftp_dir.clone() {
        let address = options.tftp_address.unwrap_or_else(|| SocketAddr::new(http_address.ip(), 69).to_string());
        let socket = UdpSocket::bind(&address).await.with_context(|| format!("cannot listen on {address} for TFTP"))?;
        log.say(format!("TFTP on {}, from {}", socket.local_addr()?, dir.display()));
        services.push(tftp::serve(tftp::open(socket).await?, dir, files, log.clone()).boxed());
    }
    if let Some(interface) = &options.proxy_dhcp {
        let server = match http_address {
            SocketAddr::V4(address) if *address.ip() != Ipv4Addr::UNSPECIFIED => address,
            _ => bail!(
                "-proxy-dhcp tells machines where this server is, so -address must be its IPv4 address on {interface}"
            ),
        };
        let proxy = dhcp::Proxy { server, tftp_dir: options.tftp_dir, log: log.clone() };
        for port in dhcp::PORTS {
            let socket = dhcp::bind(interface, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))
                .with_context(|| format!("cannot listen on port {port} of {interface} for proxy DHCP"))?;
            services.push(proxy.clone().serve(socket).boxed());
        }
        log.say(format!("proxy DHCP on {interface}"));
    }
    log.say("ready");
    try_join_all(services).await.map(drop)
}
