//! One effort to log in. It goes on whoever stops waiting for it, so that a slow host gets there
//! even if each caller has little time.

use std::os::fd::OwnedFd;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use kprov_contract::prelude::*;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::Failure;
use super::connect::Sign;
use super::driver::{AFTER_GREETING, Connection};
use super::login::{Approach, RuledOut};

/// How long callers wait for a server that has accepted the connection and says nothing.
const UNTIL_GREETING: Duration = Duration::from_secs(20);
/// The connection may be what is stuck, so after this long another is started beside it.
const SECOND_OPINION: Duration = Duration::from_secs(30);

/// Gives the socket to log in over, or none for a server that is dialled directly.
pub(super) type Way = BoxFuture<'static, Result<Option<OwnedFd>, Failure>>;

#[derive(Clone)]
pub(super) enum Stage {
    Dialling,
    Heard(Sign, Instant),
    Open(Arc<Connection>),
    /// Callers get this failure until then, so that a dead host costs one timeout between them.
    Failed(Failure, Instant),
}

pub(super) struct Attempt {
    stage: watch::Receiver<Stage>,
    task: AbortHandle,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Attempt {
    pub fn start(approach: Approach, way: Box<dyn Fn() -> Way + Send + Sync>) -> Attempt {
        let (sender, stage) = watch::channel(Stage::Dialling);
        let task = tokio::spawn(async move {
            let (effort, start) = (Effort { approach, way, stage: sender }, Instant::now());
            let result = effort.run().await;
            if matches!(result, Ok(_) | Err(Failure::Refused(_))) {
                *effort.approach.ruled_out.lock() = RuledOut::default();
            }
            let hold = (start.elapsed() * 3).clamp(Duration::from_millis(500), Duration::from_secs(30));
            effort.stage.send_replace(match result {
                Ok(connection) => Stage::Open(Arc::new(connection)),
                Err(failure) => Stage::Failed(failure, Instant::now() + hold),
            });
        });
        Attempt { stage, task: task.abort_handle() }
    }

    pub fn stage(&self) -> Stage {
        self.stage.borrow().clone()
    }

    pub fn is_under_way(&self) -> bool {
        // The task also ends with its runtime.
        matches!(self.stage(), Stage::Dialling | Stage::Heard(..)) && self.stage.has_changed().is_ok()
    }

    /// Its result, or a failure if the server is taking longer than a plan should.
    pub async fn outcome(&self, server: &impl std::fmt::Display) -> Result<Arc<Connection>, Failure> {
        let mut watch = self.stage.clone();
        loop {
            let stage = watch.borrow_and_update().clone();
            let changed = match stage {
                Stage::Open(connection) => return Ok(connection),
                Stage::Failed(failure, _) => return Err(failure),
                Stage::Dialling => watch.changed().await,
                Stage::Heard(sign, since) => {
                    let (limit, why) = match sign {
                        Sign::Accepted => (UNTIL_GREETING, "accepts connections, but has not begun the SSH handshake"),
                        Sign::Greeted => (AFTER_GREETING, "has not finished the SSH handshake and login"),
                    };
                    let slow = |_| Failure::Unreachable(format!("{server} {why}"));
                    timeout_at(since + limit, watch.changed()).await.map_err(slow)?
                }
            };
            changed.map_err(|_| Failure::Unreachable(format!("the login to {server} was given up")))?;
        }
    }
}

struct Effort {
    approach: Approach,
    way: Box<dyn Fn() -> Way + Send + Sync>,
    stage: watch::Sender<Stage>,
}

impl Effort {
    async fn run(&self) -> Result<Connection, Failure> {
        let mut tries = FuturesUnordered::new();
        loop {
            tries.push(self.persevere());
            let next = Instant::now() + SECOND_OPINION * tries.len() as u32;
            while let Ok(Some(result)) = timeout_at(next, tries.next()).await {
                if tries.is_empty() || !matches!(result, Err(Failure::Dropped(_))) {
                    return result;
                }
            }
        }
    }

    /// Reconnects while that rules more out, and a few times for a server that sheds load.
    async fn persevere(&self) -> Result<Connection, Failure> {
        let mut backoffs = [100, 400, 1000].into_iter();
        loop {
            let (start, before) = (Instant::now(), self.approach.ruled_out.lock().count());
            let result = self.connect().await;
            if !matches!(result, Err(Failure::Dropped(_))) {
                return result;
            }
            if self.approach.ruled_out.lock().count() > before {
                continue;
            }
            match backoffs.next().filter(|_| start.elapsed() < Duration::from_secs(5)) {
                Some(backoff) => sleep(Duration::from_millis(backoff)).await,
                None => return result,
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let socket = (self.way)().await?;
        let stage = self.stage.clone();
        let tell = move |sign| {
            stage.send_if_modified(|stage| {
                let further = matches!(stage, Stage::Dialling) || matches!(stage, Stage::Heard(at, _) if *at < sign);
                if further {
                    *stage = Stage::Heard(sign, Instant::now());
                }
                further
            });
        };
        Connection::start(self.approach.clone(), socket, tell).await
    }
}
