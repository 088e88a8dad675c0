//! The credentials that requests are signed with, kept fresh for as long as a run lasts.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_credential_types::Credentials;
use jiff::SignedDuration;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::aws::{Account, Login, Role};
use crate::backend::Settings;

/// How long before they expire they are renewed, if they live long enough.
const MARGIN: Duration = Duration::from_secs(300);

pub struct Session {
    account: Account,
    current: Mutex<Option<Signer>>,
}

#[derive(Clone)]
pub struct Signer {
    pub region: String,
    pub credentials: Credentials,
    renew_at: Option<SystemTime>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AssumeRole {
    role_arn: String,
    session_name: Option<String>,
    external_id: Option<String>,
    duration: Option<SignedDuration>,
}

impl Session {
    pub fn configure(settings: &mut Settings, sts_endpoint: Option<String>) -> Result<Session> {
        let region = settings.text("region", &["AWS_REGION", "AWS_DEFAULT_REGION"])?;
        let profile = settings.text("profile", &[])?;
        // The environment completes keys that the block has a part of. Otherwise it has its place in the chain.
        let has_keys = ["access_key", "secret_key", "token"].iter().any(|name| settings.is_set(name));
        let has_id = settings.is_set("access_key");
        let mut key = |name, variable, completes: bool| settings.text(name, &[variable][..usize::from(completes)]);
        let access_key = key("access_key", "AWS_ACCESS_KEY_ID", has_keys)?;
        let secret_key = key("secret_key", "AWS_SECRET_ACCESS_KEY", has_keys)?;
        let token = key("token", "AWS_SESSION_TOKEN", has_keys && !has_id)?;
        let role = settings.raw("assume_role").map(|given| {
            role(given).context(
                "`assume_role` in the s3 backend must be { role_arn = \"ARN\" }, and may add `session_name`, \
                 `external_id` and a `duration` such as \"1h\"",
            )
        });
        let account = Account { region, profile, access_key, secret_key, token, role: role.transpose()?, sts_endpoint };
        Ok(Session { account, current: Mutex::new(None) })
    }

    /// If a renewal fails, the credentials at hand serve until they expire.
    pub async fn signer(&self) -> Result<Signer> {
        let mut current = self.current.lock().await;
        let is_ahead = |time: Option<SystemTime>| time.is_none_or(|time| SystemTime::now() < time);
        if let Some(signer) = current.as_ref().filter(|signer| is_ahead(signer.renew_at)) {
            return Ok(signer.clone());
        }
        let signer = match (Box::pin(self.account.log_in()).await, current.take()) {
            (Ok(Login { region, credentials, .. }), _) => Signer::new(region, credentials),
            (Err(_), Some(old)) if is_ahead(old.credentials.expiry()) => Signer::new(old.region, old.credentials),
            // As text, so that the message also says what the credentials were wanted for.
            (Err(error), _) => return Err(anyhow!("{error:#}")),
        };
        Ok(current.insert(signer).clone())
    }

    /// Has the next request look for credentials again, as a file of them may have been rewritten.
    pub async fn forget(&self, refused: &Signer) {
        self.current.lock().await.take_if(|signer| signer.credentials == refused.credentials);
    }
}

impl Signer {
    fn new(region: String, credentials: Credentials) -> Signer {
        let early = |end: SystemTime| end - MARGIN.min(end.duration_since(SystemTime::now()).unwrap_or_default() / 2);
        Signer { region, renew_at: credentials.expiry().map(early), credentials }
    }
}

fn role(given: &serde_json::Value) -> Option<Role> {
    let AssumeRole { role_arn, session_name, external_id, duration } = AssumeRole::deserialize(given).ok()?;
    let duration = duration.map(Duration::try_from).transpose().ok()?;
    Some(Role { arn: role_arn, session_name, external_id, duration })
}
