//! State in PostgreSQL.
//!
//! Each write is one statement that first renews the lease, and does nothing unless that found this
//! run's lock. Leases are judged by the server's clock.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::remote::{Heartbeat, LEASE_REMEDY, LOCK_LOST, back_off, cryptography, wait};
use super::{Backend, Ledger, Settings, Stored, check_release};
use crate::workspace::DEFAULT;
use crate::{Lease, LockInfo, Locked};

/// What joins the names of a state and of its workspace.
const WORKSPACE: &str = "/env:";
const PATIENCE: Duration = Duration::from_secs(120);

/// In statements, `@` is the schema and `$1` the state's name.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS @.kprov_states (
        name text PRIMARY KEY, snapshot bytea, lock jsonb, lease_end timestamptz, writes bigint NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS @.kprov_journal (
        name text NOT NULL, position bigserial, frame bytea NOT NULL, PRIMARY KEY (name, position));
    CREATE TABLE IF NOT EXISTS @.kprov_history (
        name text NOT NULL, serial bigint NOT NULL, snapshot bytea NOT NULL, PRIMARY KEY (name, serial))";

const APPEND: &str = "INSERT INTO @.kprov_journal (name, frame) SELECT name, $4 FROM held";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

struct Pg {
    database: Arc<Database>,
    lease: Duration,
    held: Option<(String, Heartbeat)>,
    /// Numbers this run's writes, so that one delayed on a dropped connection cannot undo a later one.
    writes: i64,
}

struct Database {
    config: Config,
    root_certificate: Option<String>,
    schema: String,
    name: String,
    /// The schema and the name that Terraform would use.
    terraforms: (String, String),
    client: Mutex<Option<Client>>,
}

pub fn configure(settings: &mut Settings) -> Result<Box<dyn Backend>> {
    let connection = settings.text("conn_str", &["PG_CONN_STR"])?;
    let schema = settings.text("schema_name", &["PG_SCHEMA_NAME"])?;
    let theirs = schema.clone().unwrap_or_else(|| "terraform_remote_state".into());
    let terraforms = (theirs, settings.workspace().unwrap_or(DEFAULT).to_owned());
    let schema = schema.unwrap_or_else(|| "kprov".into());
    let name = settings.text("name", &[])?.unwrap_or_else(|| "default".into());
    let name = settings.workspace().map(|workspace| format!("{name}{WORKSPACE}{workspace}")).unwrap_or(name);
    let root_certificate = settings.text("ssl_root_cert", &["PGSSLROOTCERT"])?;
    let lease = settings.lease()?;
    settings.finish()?;

    // The server's certificate is verified whenever TLS is used, so these all mean the same.
    let connection = connection.context("the pg backend needs `conn_str`, or PG_CONN_STR")?;
    let connection =
        connection.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    let mut config: Config = connection
        .parse()
        .ok()
        .context("the pg backend's `conn_str` must look like postgres://USER:PASSWORD@HOST/DATABASE?sslmode=require")?;
    if !connection.contains("sslmode") && config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_))) {
        config.ssl_mode(SslMode::Require);
    }
    if let (None, Ok(user)) = (config.get_user(), std::env::var("PGUSER")) {
        config.user(user);
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    config.application_name("kprov").connect_timeout(Duration::from_secs(10));
    let database = Database { config, root_certificate, schema, name, terraforms, client: Mutex::new(None) };
    Ok(Box::new(Pg { database: Arc::new(database), lease, held: None, writes: 0 }))
}

impl Database {
    fn expand(&self, sql: &str) -> String {
        sql.replace('@', &format!("\"{}\"", self.schema.replace('"', "\"\"")))
    }

    fn tls(&self) -> Result<MakeRustlsConnect> {
        let mut roots = rustls::RootCertStore::empty();
        if let Some(path) = &self.root_certificate {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
        } else if self.config.get_ssl_mode() != SslMode::Disable {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let builder =
            rustls::ClientConfig::builder_with_provider(cryptography().into()).with_safe_default_protocol_versions()?;
        Ok(MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }

    async fn connect(&self) -> Result<Client> {
        let (client, connection) = self.config.connect(self.tls()?).await?;
        tokio::spawn(connection);
        let durable = "SELECT set_config('synchronous_commit', 'on', false)
            WHERE current_setting('synchronous_commit') = 'off'";
        client.batch_execute(durable).await?;
        Ok(client)
    }

    /// Runs a statement that is safe to repeat, and reconnects if the connection drops.
    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let sql = self.expand(sql);
        let parameters = [&[(&self.name as _, Type::TEXT)], parameters].concat();
        let mut slot = self.client.lock().await;
        let (was_connected, mut attempts) = (slot.is_some(), 0);
        loop {
            let attempt = async {
                let client = match &mut *slot {
                    Some(client) => client,
                    empty => empty.insert(self.connect().await?),
                };
                Ok(client.query_typed(&sql, &parameters).await?)
            };
            let result = tokio::time::timeout(PATIENCE, attempt).await;
            let result = result.unwrap_or_else(|_| Err(anyhow!("the server did not answer")));
            // Classes 08 and 57 are lost connections and shutdowns.
            let passes = |error| code(error).is_none_or(|code| ["08", "57"].contains(&&code.code()[..2]));
            if !was_connected || !result.as_ref().is_err_and(passes) || !back_off(&mut attempts).await {
                return result;
            }
            *slot = None;
        }
    }

    /// Like `query`, where tables that don't exist yet have no rows.
    async fn select(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        match self.query(sql, parameters).await {
            Err(error) if code(&error) == Some(&SqlState::UNDEFINED_TABLE) => Ok(Vec::new()),
            other => other,
        }
    }

    async fn create_tables(&self) -> Result<()> {
        let probe = "SELECT (SELECT $1 FROM @.kprov_states, @.kprov_journal, @.kprov_history WHERE false)";
        if !self.select(probe, &[]).await?.is_empty() {
            return Ok(());
        }
        // Even with IF NOT EXISTS, creating a schema takes a right that a user who was given one may lack.
        let find = "SELECT $1 FROM pg_namespace WHERE nspname = $2";
        let has_schema = !self.query(find, &[(&self.schema, Type::TEXT)]).await?.is_empty();
        let schema = if has_schema { "" } else { "CREATE SCHEMA IF NOT EXISTS @;" };
        let script = format!("SELECT pg_advisory_xact_lock(hashtext('kprov tables')); {schema} {TABLES}");
        Ok(self.connect().await?.batch_execute(&self.expand(&script)).await?)
    }

    async fn holder(&self) -> Result<Option<LockInfo>> {
        let sql = "SELECT lock::text FROM @.kprov_states WHERE name = $1 AND lock IS NOT NULL";
        self.select(sql, &[]).await?.first().map(|row| Ok(serde_json::from_str(row.try_get(0)?)?)).transpose()
    }

    async fn release(&self, id: &str) -> Result<()> {
        let sql = "UPDATE @.kprov_states SET lock = NULL, lease_end = NULL WHERE name = $1 AND lock->>'ID' = $2";
        self.query(sql, &[(&id, Type::TEXT)]).await.map(drop)
    }
}

fn code(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}

impl Pg {
    fn lease_end(&self) -> String {
        format!("clock_timestamp() + interval '{} seconds'", self.lease.as_secs())
    }

    /// Runs `statement` if the lock is still held. It must take its rows from `held`. `also` adds to
    /// the update of the state's own row, and `parameters` start at `$4`.
    fn write(&mut self, also: &str, statement: &str, parameters: &[Parameter<'_>]) -> Result<()> {
        self.writes += 1;
        let id = &self.held.as_ref().context(LOCK_LOST)?.0;
        let sql = format!(
            "WITH held AS (
                UPDATE @.kprov_states SET lease_end = {}, writes = $3 {also}
                WHERE name = $1 AND lock->>'ID' = $2 AND writes <= $3 RETURNING name
            ), done AS ({statement}) SELECT 1 FROM held",
            self.lease_end()
        );
        let parameters = [&[(id as _, Type::TEXT), (&self.writes as _, Type::INT8)], parameters].concat();
        ensure!(!wait(self.database.query(&sql, &parameters))?.is_empty(), LOCK_LOST);
        Ok(())
    }
}

impl Backend for Pg {
    fn describe(&self) -> String {
        let Database { config, schema, name, .. } = &*self.database;
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.clone(),
            Some(Host::Unix(path)) => path.display().to_string(),
            None => String::new(),
        };
        let (port, database) = (config.get_ports().first().unwrap_or(&5432), config.get_dbname().unwrap_or_default());
        format!("postgres://{host}:{port}/{database}/{schema}/{name}")
    }

    fn lock(&mut self, info: &LockInfo) -> Result<()> {
        wait(self.database.create_tables())?;
        let lease = Lease::new(self.lease);
        let take = format!(
            "INSERT INTO @.kprov_states AS s (name, lock, lease_end) VALUES ($1, $2::jsonb, {})
            ON CONFLICT (name) DO UPDATE SET lock = excluded.lock, lease_end = excluded.lease_end, writes = 0
            WHERE s.lock IS NULL OR s.lock = excluded.lock OR s.lease_end < clock_timestamp() RETURNING 1",
            self.lease_end()
        );
        if wait(self.database.query(&take, &[(&serde_json::to_string(info)?, Type::TEXT)]))?.is_empty() {
            bail!(Locked { holder: wait(self.database.holder())?, remedy: LEASE_REMEDY });
        }
        let renew = format!(
            "UPDATE @.kprov_states SET lease_end = {} WHERE name = $1 AND lock->>'ID' = $2 RETURNING 1",
            self.lease_end()
        );
        let (database, id) = (self.database.clone(), info.id.clone());
        let heartbeat = Heartbeat::start(lease, move || {
            let (database, renew, id) = (database.clone(), renew.clone(), id.clone());
            async move { database.query(&renew, &[(&id, Type::TEXT)]).await.map(|rows| !rows.is_empty()) }
        });
        self.held = Some((info.id.clone(), heartbeat));
        Ok(())
    }

    fn lease(&self) -> Option<Lease> {
        self.held.as_ref().map(|(_, heartbeat)| heartbeat.lease.clone())
    }

    fn unlock(&mut self) -> Result<()> {
        self.held.take().map(|(id, _)| id).map_or(Ok(()), |id| wait(self.database.release(&id)))
    }

    fn force_unlock(&mut self, id: &str) -> Result<()> {
        check_release(wait(self.database.holder())?.as_ref(), id)?;
        wait(self.database.release(id))
    }

    fn load(&mut self) -> Result<Stored> {
        let sql = "SELECT (SELECT snapshot FROM @.kprov_states WHERE name = $1),
            (SELECT string_agg(frame, '' ORDER BY position) FROM @.kprov_journal WHERE name = $1)";
        let Some(row) = wait(self.database.select(sql, &[]))?.pop() else { return Ok(Stored::default()) };
        let journal: Option<Vec<u8>> = row.try_get(1)?;
        Ok(Stored { snapshot: row.try_get(0)?, journal: journal.unwrap_or_default(), ..Stored::default() })
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<()> {
        let empty = "DELETE FROM @.kprov_journal WHERE name IN (SELECT name FROM held)";
        self.write(", snapshot = $4", empty, &[(&snapshot, Type::BYTEA)])
    }

    fn erase(&mut self) -> Result<()> {
        let (id, _) = self.held.take().context(LOCK_LOST)?;
        let sql = "WITH held AS (DELETE FROM @.kprov_states WHERE name = $1 AND lock->>'ID' = $2 RETURNING name),
            frames AS (DELETE FROM @.kprov_journal WHERE name IN (SELECT name FROM held)),
            history AS (DELETE FROM @.kprov_history WHERE name IN (SELECT name FROM held)) SELECT 1 FROM held";
        ensure!(!wait(self.database.query(sql, &[(&id, Type::TEXT)]))?.is_empty(), LOCK_LOST);
        Ok(())
    }

    fn workspaces(&mut self) -> Result<Option<Vec<String>>> {
        let sql = "SELECT substr(name, length($1 || $2) + 1) FROM @.kprov_states
            WHERE starts_with(name, $1 || $2) AND snapshot IS NOT NULL";
        let rows = wait(self.database.select(sql, &[(&WORKSPACE, Type::TEXT)]))?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect::<Result<_>>().map(Some)
    }

    fn terraforms_state(&mut self) -> Result<Option<Vec<u8>>> {
        let Database { config, root_certificate, terraforms, .. } = &*self.database;
        let (config, root_certificate, (schema, name)) = (config.clone(), root_certificate.clone(), terraforms.clone());
        let theirs = Database {
            config,
            root_certificate,
            schema,
            name,
            terraforms: Default::default(),
            client: Mutex::new(None),
        };
        let rows = wait(theirs.select("SELECT data FROM @.states WHERE name = $1", &[]))?;
        rows.first().map(|row| Ok(row.try_get::<_, String>(0)?.into_bytes())).transpose()
    }

    fn ledger(&mut self) -> Option<&mut dyn Ledger> {
        Some(self)
    }
}

impl Ledger for Pg {
    fn begin(&mut self, snapshot: &[u8], frame: &[u8]) -> Result<()> {
        self.write(", snapshot = $5", APPEND, &[(&frame, Type::BYTEA), (&snapshot, Type::BYTEA)])
    }

    /// A retry may store the frame twice. Replay skips the second.
    fn append(&mut self, frame: &[u8]) -> Result<()> {
        self.write("", APPEND, &[(&frame, Type::BYTEA)])
    }

    fn serials(&mut self) -> Result<Vec<u64>> {
        let rows = wait(self.database.select("SELECT serial FROM @.kprov_history WHERE name = $1 ORDER BY 1", &[]))?;
        rows.iter().map(|row| Ok(row.try_get::<_, i64>(0)?.try_into()?)).collect()
    }

    fn fetch(&mut self, serial: u64) -> Result<Vec<u8>> {
        let sql = "SELECT snapshot FROM @.kprov_history WHERE name = $1 AND serial = $2";
        let rows = wait(self.database.select(sql, &[(&i64::try_from(serial)?, Type::INT8)]))?;
        Ok(rows.first().context("it is gone")?.try_get(0)?)
    }

    fn keep(&mut self, serial: u64, snapshot: &[u8]) -> Result<()> {
        let sql = "INSERT INTO @.kprov_history SELECT name, $4, $5 FROM held
            ON CONFLICT (name, serial) DO UPDATE SET snapshot = excluded.snapshot";
        self.write("", sql, &[(&i64::try_from(serial)?, Type::INT8), (&snapshot, Type::BYTEA)])
    }

    fn discard(&mut self, serial: u64) -> Result<()> {
        let sql = "DELETE FROM @.kprov_history WHERE name IN (SELECT name FROM held) AND serial = $4";
        self.write("", sql, &[(&i64::try_from(serial)?, Type::INT8)])
    }
}
