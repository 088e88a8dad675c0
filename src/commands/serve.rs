//! `kprov serve`.

use kprov_metal::serve::{self, FlatcarSource, Log, Options};

use super::prelude::*;

#[derive(clap::Args)]
pub struct Arguments {
    /// The matchbox data directory, where a change is seen by the next request
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// Where to serve HTTP
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    address: String,

    /// The files to serve under /assets [default: assets in the data directory]
    #[arg(long, value_name = "DIR")]
    assets_dir: Option<PathBuf>,

    /// Also serve the gRPC API, with mutual TLS
    #[arg(long, value_name = "HOST:PORT")]
    rpc_address: Option<String>,

    /// Where the gRPC certificates are, or are generated [default: tls in the data directory]
    #[arg(long, value_name = "DIR", requires = "rpc_address")]
    tls_dir: Option<PathBuf>,

    /// Another name or address for the generated server certificate; may be repeated
    #[arg(long, value_name = "NAME", requires = "rpc_address")]
    tls_name: Vec<String>,

    /// Also serve these files over TFTP: undionly.kpxe, ipxe.efi, ipxe-arm64.efi
    #[arg(long, value_name = "DIR")]
    tftp_dir: Option<PathBuf>,

    /// Where to serve TFTP [default: port 69 of the HTTP address]
    #[arg(long, value_name = "HOST:PORT", requires = "tftp_dir")]
    tftp_address: Option<String>,

    /// Also tell PXE clients on this interface to boot from here; another server must lease addresses
    #[arg(long, value_name = "INTERFACE")]
    proxy_dhcp: Option<String>,

    /// Fetch Flatcar's images from this copy of its release server; {channel} stands for the channel
    #[arg(long, value_name = "URL")]
    flatcar_mirror: Option<String>,

    /// A copy of the key that signs Flatcar's images [default: the one on flatcar.org]
    #[arg(long, value_name = "FILE|URL")]
    flatcar_key: Option<String>,

    /// Trust the key with this fingerprint in place of Flatcar's, for images that you build
    #[arg(long, value_name = "HEX", requires = "flatcar_key")]
    flatcar_fingerprint: Option<String>,

    /// Fetch no images, and leave machines to get them from Flatcar over HTTPS
    #[arg(long, conflicts_with_all = ["flatcar_mirror", "flatcar_key"])]
    no_flatcar_cache: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { flatcar_mirror: mirror, flatcar_key: key, flatcar_fingerprint: fingerprint, .. } = arguments;
    let options = Options {
        data_dir: arguments.data_dir,
        address: arguments.address,
        assets_dir: arguments.assets_dir,
        rpc_address: arguments.rpc_address,
        tls_dir: arguments.tls_dir,
        tls_names: arguments.tls_name,
        tftp_dir: arguments.tftp_dir,
        tftp_address: arguments.tftp_address,
        proxy_dhcp: arguments.proxy_dhcp,
        flatcar: (!arguments.no_flatcar_cache).then_some(FlatcarSource { mirror, key, fingerprint }),
    };
    let log = Log::new(|at, line| say!("{at:.0} {}", one_line(line)));
    // Libraries may panic over a stranger's packet, and standard error could block.
    let panics = log.clone();
    std::panic::set_hook(Box::new(move |panic| panics.say(panic.to_string())));
    serve::run(options, &log).map(|()| Exit::SUCCESS)
}
