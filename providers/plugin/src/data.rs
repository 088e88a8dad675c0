//! A plugin's data sources and ephemeral resource types.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Context, Schema};
use kprov_lang::{Severity, Value};

use crate::configured::Offered;
use crate::findings;
use crate::messages::{
    ABILITIES, Answer, Lease, Moment, OPEN, Opened, READ_DATA, RENEW, ReadData, Renewed, VALIDATE_DATA,
    VALIDATE_EPHEMERAL,
};
use crate::session::{RUNTIME, Session};

pub struct DataType(pub Offered);

#[async_trait]
impl DataSource for DataType {
    fn schema(&self) -> Schema {
        self.0.schema()
    }

    async fn validate(&self, ctx: &Context, config: &Value) -> Result<()> {
        self.0.validate(VALIDATE_DATA, ctx, config).await
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        self.validate(ctx, config).await?;
        let request = ReadData { kind: self.0.name.to_string(), config: self.0.pack(config)?, abilities: ABILITIES };
        let session = self.0.provider.session().await?;
        let object = session
            .call(READ_DATA, request, |answer: Answer| self.0.accept(ctx, &answer.value, &answer.findings))
            .await?;
        ensure!(object.has_entries(), "the plugin gave no answer");
        Ok(object)
    }
}

pub struct EphemeralType(pub Offered);

#[async_trait]
impl DataSource for EphemeralType {
    fn schema(&self) -> Schema {
        self.0.schema()
    }

    async fn validate(&self, ctx: &Context, config: &Value) -> Result<()> {
        self.0.validate(VALIDATE_EPHEMERAL, ctx, config).await
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        self.validate(ctx, config).await?;
        let session = self.0.provider.session().await?;
        let read = |opened: Opened| {
            let object = self.0.unpack(&opened.value)?;
            session.output.secrets.learn(&object.clone().sensitive());
            self.0.judge(ctx, &opened.findings)?;
            ensure!(object.has_entries(), "the plugin gave no answer");
            let mut leases = session.leases.lock();
            let number = leases.len();
            leases.insert(number, Lease { kind: self.0.name.to_string(), private: opened.private });
            RUNTIME.spawn(renew(Arc::downgrade(&session), number, opened.renew_at, ctx.clone()));
            Ok(object)
        };
        session.call(OPEN, self.0.arguments(config)?, read).await
    }
}

/// Keeps an ephemeral resource alive until it is closed.
async fn renew(session: Weak<Session>, number: usize, mut due: Option<Moment>, ctx: Context) -> Option<()> {
    loop {
        let left = due?.seconds.saturating_sub(jiff::Timestamp::now().as_second());
        tokio::time::sleep(Duration::from_secs(left.max(1).unsigned_abs())).await;
        let session = session.upgrade()?;
        let lease = session.leases.lock().get(&number)?.clone();
        let read =
            |renewed: Renewed| Ok(findings::judge(&renewed.findings, &session.output.secrets, &ctx).map(|()| renewed)?);
        match session.call(RENEW, lease, read).await {
            Ok(renewed) => (session.leases.lock().get_mut(&number)?.private, due) = (renewed.private, renewed.renew_at),
            Err(error) => {
                let mut warning = findings::diagnostic(error);
                (warning.message, warning.severity) =
                    (format!("it could not be renewed: {}", warning.message), Severity::Warning);
                ctx.warn(warning);
                return None;
            }
        }
    }
}
