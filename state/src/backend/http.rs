//! Terraform's HTTP protocol, as GitLab hosts it.
//!
//! It has no append and no lease. Each commit is a whole snapshot, which the server accepts only
//! with the current lock's ID.

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Client, Method, StatusCode, Url};

use super::remote::{LOCK_LOST, Reply, exchange, http_client, parse_url, wait};
use super::{Backend, Settings, Stored, check_release};
use crate::workspace::DEFAULT;
use crate::{LockInfo, Locked};
use kprov_lang::Diagnostic;

const REMEDY: &str = "wait for it with -lock-timeout, or if its holder has died run `kprov force-unlock ID`";

/// Stands for the workspace's name in an address.
const WORKSPACE: &str = "{workspace}";

struct Http {
    client: Client,
    login: Option<(String, Option<String>)>,
    update: (Method, Url),
    lock: (Method, Url),
    unlock: (Method, Url),
    held: Option<LockInfo>,
}

pub fn configure(settings: &mut Settings) -> Result<Box<dyn Backend>> {
    let mut get = |name: &'static str| settings.text(name, &[&format!("TF_HTTP_{}", name.to_uppercase())]);
    let update = (get("update_method")?, get("address")?);
    let lock = (get("lock_method")?, get("lock_address")?);
    let unlock = (get("unlock_method")?, get("unlock_address")?);
    let login = (get("username")?, get("password")?);
    let authority = get("client_ca_certificate_pem")?;
    settings.finish()?;
    let workspace = settings.workspace();

    let endpoint = |name: &str, default: &str, (method, url): (Option<String>, Option<String>)| {
        let url =
            url.with_context(|| format!("the http backend needs `{name}`, or TF_HTTP_{}", name.to_uppercase()))?;
        if workspace.is_some() && !url.contains(WORKSPACE) {
            let error = Diagnostic::error(format!("the http backend's `{name}` is the same for every workspace"));
            bail!(error.help(format!("put {WORKSPACE} in all three addresses, where the workspace's name is to go")));
        }
        let url = url.replace(WORKSPACE, workspace.unwrap_or(DEFAULT));
        let method = method.as_deref().unwrap_or(default).parse().context("the http backend has an invalid method")?;
        anyhow::Ok((method, parse_url(name, &url)?))
    };
    let mut client = http_client();
    if let Some(pem) = authority {
        let roots = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
        client = client.tls_certs_only(roots.context("`client_ca_certificate_pem` holds no certificate")?);
    }
    Ok(Box::new(Http {
        update: endpoint("address", "POST", update)?,
        lock: endpoint("lock_address", "LOCK", lock)?,
        unlock: endpoint("unlock_address", "UNLOCK", unlock)?,
        login: login.0.map(|user| (user, login.1)),
        client: client.build()?,
        held: None,
    }))
}

impl Http {
    fn send(&self, (method, url): &(Method, Url), body: &[u8]) -> Result<Reply> {
        wait(exchange(|| {
            let mut request = self.client.request(method.clone(), url.clone());
            if let Some((user, password)) = &self.login {
                request = request.basic_auth(user, password.as_ref());
            }
            Ok(match body {
                [] => request,
                body => request.header("content-type", "application/json").body(body.to_vec()),
            })
        }))
    }

    fn release(&self, info: &LockInfo) -> Result<()> {
        let reply = self.send(&self.unlock, &serde_json::to_vec(info)?)?;
        ensure!(reply.status.is_success() || is_conflict(&reply), refusal(&reply));
        Ok(())
    }
}

fn is_conflict(reply: &Reply) -> bool {
    matches!(reply.status, StatusCode::CONFLICT | StatusCode::LOCKED)
}

/// The body is left out, because a server may echo the state in it.
fn refusal(reply: &Reply) -> anyhow::Error {
    let hint = match reply.status.as_u16() {
        401 | 403 => "; check `username` and `password`, and that they may write the state",
        300..=399 => "; give the address that it redirects to",
        _ => "",
    };
    anyhow!("the server answered {}{hint}", reply.status)
}

impl Backend for Http {
    fn describe(&self) -> String {
        let url = &self.update.1;
        format!("{}{}", url.origin().ascii_serialization(), url.path())
    }

    fn lock(&mut self, info: &LockInfo) -> Result<()> {
        let reply = self.send(&self.lock, &serde_json::to_vec(info)?)?;
        if is_conflict(&reply) {
            let mut holder: Option<LockInfo> = serde_json::from_slice(&reply.body).ok();
            // The holder is this run if the reply to an earlier attempt was lost.
            if holder.as_ref().is_none_or(|holder| holder.id != info.id) {
                // GitLab doesn't store these, and sends back ours.
                if let Some(echo) = holder.as_mut().filter(|holder| holder.info == info.info) {
                    (echo.info, echo.operation) = Default::default();
                }
                bail!(Locked { holder, remedy: REMEDY });
            }
        } else {
            ensure!(reply.status.is_success(), refusal(&reply));
        }
        self.held = Some(info.clone());
        Ok(())
    }

    fn unlock(&mut self) -> Result<()> {
        self.held.take().map_or(Ok(()), |info| self.release(&info))
    }

    fn force_unlock(&mut self, id: &str) -> Result<()> {
        // Asking for the lock is the only way to learn who holds it.
        let probe = LockInfo::new("force-unlock");
        match self.lock(&probe).err().map(anyhow::Error::downcast::<Locked>) {
            None => self.unlock().and_then(|()| check_release(None, id))?,
            Some(Ok(Locked { holder: None, .. })) => {}
            Some(Ok(locked)) => check_release(locked.holder.as_ref(), id)?,
            Some(Err(error)) => return Err(error),
        }
        let reply = self.send(&self.unlock, &serde_json::to_vec(&LockInfo { id: id.into(), ..probe })?)?;
        ensure!(reply.status.is_success(), refusal(&reply));
        Ok(())
    }

    fn load(&mut self) -> Result<Stored> {
        let reply = self.send(&(Method::GET, self.update.1.clone()), &[])?;
        let snapshot = match reply.status {
            StatusCode::NOT_FOUND | StatusCode::NO_CONTENT => None,
            StatusCode::OK => Some(reply.body).filter(|body| !body.is_empty()),
            _ => return Err(refusal(&reply)),
        };
        Ok(Stored { snapshot, ..Stored::default() })
    }

    fn erase(&mut self) -> Result<()> {
        let mut url = self.update.1.clone();
        url.query_pairs_mut().append_pair("ID", &self.held.as_ref().context(LOCK_LOST)?.id);
        let reply = self.send(&(Method::DELETE, url), &[])?;
        ensure!(reply.status.is_success() || reply.status == StatusCode::NOT_FOUND, refusal(&reply));
        // Some servers delete the lock with the state.
        let _ = self.unlock();
        Ok(())
    }

    fn workspaces(&mut self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    fn terraforms_state(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.load()?.snapshot)
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<()> {
        let mut update = self.update.clone();
        update.1.query_pairs_mut().append_pair("ID", &self.held.as_ref().context(LOCK_LOST)?.id);
        let reply = self.send(&update, snapshot)?;
        // GitLab refuses a serial that it has, which is the case when only the first reply was lost.
        let is_repeat = reply.status == StatusCode::UNPROCESSABLE_ENTITY;
        if reply.status.is_success() || (is_repeat && self.load()?.snapshot.as_deref() == Some(snapshot)) {
            return Ok(());
        }
        Err(if is_conflict(&reply) { anyhow!(LOCK_LOST) } else { refusal(&reply) })
    }
}
