//! Calls to one of a plugin's processes. One that has crashed or hangs fails them with its last output.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use kprov_contract::plugin::Package;
use kprov_kit::job::Job;
use kprov_lang::Diagnostic;
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use crate::messages::{APPLY, CLOSE, Lease, Method, Printed, STOP, Service, Verdict};
use crate::output::{Output, Secrets};
use crate::process::{Guard, Process};
use crate::transport::{self, Identity, Protocol};

const LIMIT_VARIABLE: &str = "KPROV_PLUGIN_TIMEOUT";
const TO_START: Duration = Duration::from_secs(60);
const TO_ANSWER: Duration = Duration::from_secs(20 * 60);
/// Providers have limits of their own for a change, and some are hours.
const TO_CHANGE: Duration = Duration::from_secs(6 * 3600);
/// For a sign of life, which it may miss once.
const TO_BREATHE: Duration = Duration::from_secs(15);
const LOAN: Duration = Duration::from_millis(200);
const TO_CLOSE: Duration = Duration::from_secs(10);
const LARGEST_MESSAGE: usize = 256 << 20;

/// Connections have a runtime of their own, so that any thread can wait for a plugin: a function is called wherever its
/// arguments become known.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("plugins").enable_all().build();
    runtime.expect("the async runtime can start")
});

pub fn block_on<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (done, outcome) = std::sync::mpsc::channel();
    RUNTIME.spawn(async move { done.send(work.await) });
    outcome.recv().expect("the work doesn't panic")
}

/// The user's limit on any one call.
fn own_limit() -> Result<Option<Duration>> {
    let Some(text) = std::env::var_os(LIMIT_VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
    let limit = text.to_str().and_then(|text| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
    limit
        .filter(|limit: &Duration| !limit.is_zero())
        .map(Some)
        .with_context(|| format!("{LIMIT_VARIABLE} must be a duration such as 30m, not {text:?}"))
}

pub struct Session {
    /// Completes "the plugin".
    name: String,
    pub protocol: Protocol,
    pub output: Arc<Output>,
    channel: Channel,
    limit: Option<Duration>,
    guard: Mutex<Option<Guard>>,
    /// It has the terminal only for a moment at a time, so that Ctrl-C and the answers to kprov's prompts reach kprov.
    loan: Mutex<Option<Job>>,
    /// What has become of it, once it takes no more calls.
    fate: watch::Receiver<Option<String>>,
    /// The ephemeral resources that are open, in the order of their opening.
    pub leases: Mutex<BTreeMap<usize, Lease>>,
}

async fn unary<A, R>(channel: &Channel, path: String, request: A) -> Result<R, Status>
where
    A: Message + 'static,
    R: Message + Default + 'static,
{
    let mut grpc = tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(LARGEST_MESSAGE);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = path.try_into().expect("the methods have plain names");
    Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}

/// Once it serves, a plugin sends what it prints through a call, and blocks if nobody takes that.
async fn relay_output(channel: Channel, output: Arc<Output>) -> Result<()> {
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await?;
    let call = grpc.server_streaming(Request::new(()), "/plugin.GRPCStdio/StreamStdio".parse()?, ProstCodec::default());
    let (mut pieces, mut open) = (call.await?.into_inner(), Vec::new());
    while let Some(Printed { data }) = pieces.message().await? {
        for part in data.split_inclusive(|byte| *byte == b'\n') {
            open.extend(part);
            if part.ends_with(b"\n") {
                output.add(&std::mem::take(&mut open));
            }
        }
    }
    Ok(())
}

/// Ends once a plugin that has calls to answer doesn't even say that it lives.
async fn frozen(channel: &Channel, output: &Output, patience: Duration) {
    let mut missed = 0;
    while missed < 2 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let asked = unary::<_, ()>(channel, "/grpc.health.v1.Health/Check".into(), Service { name: "plugin".into() });
        missed = if output.is_busy() && timeout(patience, asked).await.is_err() { missed + 1 } else { 0 };
    }
}

async fn mind_terminal(session: &Weak<Session>) -> ! {
    loop {
        tokio::time::sleep(LOAN).await;
        if let Some(session) = session.upgrade() {
            let mut loan = session.loan.lock();
            if loan.take().is_none() && session.output.is_busy() {
                *loan = session.guard.lock().as_ref().and_then(Guard::lend_terminal);
            }
        }
    }
}

impl Session {
    /// It must be called on [`RUNTIME`].
    pub async fn start(package: &Package, dir: &Path, secrets: Arc<Secrets>) -> Result<Arc<Session>> {
        let (name, limit) = (format!("{} {}", package.source, package.version), own_limit()?);
        let output = Arc::new(Output::new(package.source.name.clone(), secrets));
        let started = async {
            let (identity, patience) = (Identity::new()?, limit.unwrap_or(TO_START));
            let (process, guard, greeting) = Process::start(package, dir, &identity, &output, patience).await?;
            let channel = timeout(patience, transport::connect(&greeting, &identity))
                .await
                .context("it takes no connection")??;
            anyhow::Ok((process, guard, greeting.protocol, channel))
        };
        let (mut process, guard, protocol, channel) = started.await.map_err(|error| {
            Diagnostic::error(format!("the plugin {name} did not start: {error:#}")).help(output.last())
        })?;
        RUNTIME.spawn(relay_output(channel.clone(), output.clone()));

        let (tell, fate) = watch::channel(None);
        let (watched, patience) =
            ((channel.clone(), output.clone()), limit.map_or(TO_BREATHE, |limit| limit.min(TO_BREATHE)));
        let guard = Mutex::new(Some(guard));
        let session = Arc::new(Session {
            name,
            protocol,
            output,
            channel,
            limit,
            guard,
            loan: Mutex::default(),
            fate,
            leases: Mutex::default(),
        });
        let weak: Weak<Session> = Arc::downgrade(&session);
        RUNTIME.spawn(async move {
            let fate = tokio::select! {
                status = process.ended() => format!("has ended ({})", status.map_or_else(|it| it.to_string(), |it| it.to_string())),
                () = frozen(&watched.0, &watched.1, patience) => "hung, and was killed".into(),
                never = mind_terminal(&weak) => never,
            };
            weak.upgrade().inspect(|session| drop(session.guard.lock().take()));
            tell.send_replace(Some(fate));
            let _ = process.ended().await;
        });
        Ok(session)
    }

    fn path(&self, method: Method) -> String {
        format!("/tfplugin{}.Provider/{}", self.protocol as u8, method[usize::from(self.protocol == Protocol::Six)])
    }

    async fn ended(&self) -> String {
        self.fate
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|fate| fate.clone())
            .unwrap_or_else(|| "has ended".into())
    }

    /// Whether it can take no call, so that none would be sent.
    pub fn check_alive(&self) -> Result<()> {
        self.fate.borrow().as_ref().map_or(Ok(()), |fate| Err(self.failure(fate, "")))
    }

    fn failure(&self, what: &str, remedy: &str) -> anyhow::Error {
        Diagnostic::error(format!("the plugin {} {what}", self.name))
            .help(format!("{remedy}{}", self.output.last()))
            .into()
    }

    /// `read` takes the answer, and learns the secrets in it before any log is written.
    pub async fn call<A, R, T>(&self, method: Method, request: A, read: impl FnOnce(R) -> Result<T>) -> Result<T>
    where
        A: Message + 'static,
        R: Message + Default + 'static,
    {
        let _no_loan = scopeguard::guard((), |()| drop(self.loan.lock().take()));
        let (_under_way, limit) =
            (self.output.begin_call(), self.limit.unwrap_or(if method == APPLY { TO_CHANGE } else { TO_ANSWER }));
        let answer = tokio::select! {
            biased;
            answer = timeout(limit, unary(&self.channel, self.path(method), request)) => answer,
            fate = self.ended() => bail!(self.failure(&fate, "")),
        };
        match answer {
            Ok(Ok(answer)) => read(answer),
            // A crash shows in the connection a moment before it does in the process.
            Ok(Err(status)) => Err(match timeout(Duration::from_secs(2), self.ended()).await {
                Ok(fate) => self.failure(&fate, ""),
                Err(_) => self
                    .failure(&format!("failed in {}: {}", method[1], self.output.secrets.hide(status.message())), ""),
            }),
            Err(_) => {
                let remedy = format!("if it needs longer, set {LIMIT_VARIABLE}, such as to 12h\n");
                Err(self.failure(&format!("did not answer {} within {} s", method[1], limit.as_secs()), &remedy))
            }
        }
    }

    /// Asks it to wind up the calls that are under way.
    pub async fn interrupt(&self) {
        let _ = timeout(TO_CLOSE, unary::<_, ()>(&self.channel, self.path(STOP), ())).await;
    }

    /// Closes its ephemeral resources, and lets it end by itself if it is quick.
    pub async fn close(&self) {
        let leases = std::mem::take(&mut *self.leases.lock());
        for lease in leases.into_values().rev() {
            let _ = timeout(TO_CLOSE, self.call(CLOSE, lease, |_: Verdict| Ok(()))).await;
        }
        let leaving = unary::<_, ()>(&self.channel, "/plugin.GRPCController/Shutdown".into(), ());
        let _ = timeout(Duration::from_secs(1), async { futures::join!(leaving, self.ended()) }).await;
        drop(self.guard.lock().take());
        self.output.flush();
    }
}
