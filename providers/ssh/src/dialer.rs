//! TCP and HTTP, directly or from a host.

use kprov_contract::prelude::*;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;
use tower::layer::layer_fn;
use tower::{BoxError, Service, ServiceExt, service_fn};

use super::Host;
use super::ssh_host::authority;

const DIRECT_TIMEOUT: Duration = Duration::from_secs(8);

pub type Stream = Either<TcpStream, UnixStream>;
type Outcome<T> = Result<T, BoxError>;

/// Makes TCP connections. Through a host, names are resolved there.
#[derive(Clone)]
pub struct Dialer {
    /// It dials from the first that gets through.
    pub(super) hosts: Arc<[Host]>,
}

impl Host {
    pub fn dialer(&self) -> Dialer {
        Dialer { hosts: [self.clone()].into() }
    }
}

impl Dialer {
    pub fn direct() -> Dialer {
        Dialer { hosts: Arc::default() }
    }

    /// Fails if there are hosts to dial from and none can be reached, so that nothing can be learnt.
    pub async fn check_hosts(&self) -> Result<()> {
        let mut result = Ok(());
        for host in &*self.hosts {
            match host.route.connection().await {
                Ok(_) => return Ok(()),
                Err(failure) => result = Err(failure).with_context(|| format!("cannot reach {} over SSH", host.name())),
            }
        }
        result
    }

    pub async fn connect(&self, name: &str, port: u16) -> Result<Stream> {
        let name = name.trim_matches(['[', ']']);
        if self.hosts.is_empty() {
            let tcp = tokio::time::timeout(DIRECT_TIMEOUT, TcpStream::connect((name, port))).await;
            let tcp = tcp.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
            let tcp = tcp.with_context(|| format!("cannot connect to {}", authority(name, port)))?;
            tcp.set_nodelay(true)?;
            return Ok(Either::Left(tcp));
        }
        let mut failures = Vec::new();
        for host in &*self.hosts {
            match host.route.tunnel(name, port).await {
                Ok(tunnel) => return Ok(Either::Right(UnixStream::from_std(tunnel)?)),
                Err(failure) => failures.push(format!("from {}: {failure}", host.name())),
            }
        }
        Err(anyhow!("{}", failures.join("; ")))
    }

    /// A client for the origin of `url`, and no other. TLS runs from this process to that server and
    /// verifies the URL's name. It follows no redirects and uses no proxy. Call it within a runtime.
    pub fn http(&self, url: &str) -> Result<reqwest::ClientBuilder> {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if self.hosts.is_empty() {
            return Ok(builder.connect_timeout(DIRECT_TIMEOUT));
        }
        let origin = |url: reqwest::Url| Some((url.host_str()?.to_owned(), url.port_or_known_default()?));
        let origin = url.parse().ok().and_then(origin).with_context(|| format!("{url:?} is not an HTTP URL"))?;

        // reqwest takes no stream of ours, only the name of a socket. Linux has names that are not files.
        let dir = (!cfg!(target_os = "linux")).then(tempfile::tempdir).transpose()?;
        let unlisted = || format!("\0kprov-{}", uuid::Uuid::new_v4()).into();
        let path = dir.as_ref().map_or_else(unlisted, |dir| dir.path().join("tunnel"));
        let listener = UnixListener::bind(&path).context("cannot make a local socket for a tunnel")?;
        let entrance = Arc::new(Entrance { dialer: self.clone(), origin, listener, _dir: dir });
        let layer = layer_fn(move |inner| {
            let entrance = entrance.clone();
            service_fn(move |request| entrance.clone().connect(Clone::clone(&inner), request))
        });
        Ok(builder.unix_socket(path).connector_layer(layer))
    }
}

/// The local socket that one HTTP client connects to.
struct Entrance {
    dialer: Dialer,
    origin: (String, u16),
    listener: UnixListener,
    _dir: Option<tempfile::TempDir>,
}

impl Entrance {
    /// Opens the tunnel before reqwest connects, so that the request's error says why that failed.
    async fn connect<R, S: Service<R, Error = BoxError>>(self: Arc<Self>, inner: S, to: R) -> Outcome<S::Response> {
        let tunnel = self.dialer.connect(&self.origin.0, self.origin.1).await?;
        // The admission is a task of its own, so that a request that is given up halfway leaves
        // no connection in the queue for the next one's tunnel.
        tokio::spawn(async move { tokio::time::timeout(DIRECT_TIMEOUT, self.admit(tunnel)).await });
        inner.oneshot(to).await
    }

    /// Joins `tunnel` to the next connection that this process makes.
    async fn admit(&self, mut tunnel: Stream) -> Outcome<()> {
        loop {
            let (mut client, _) = self.listener.accept().await?;
            if client.peer_cred()?.pid() == i32::try_from(std::process::id()).ok() {
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut tunnel).await });
                return Ok(());
            }
        }
    }
}
