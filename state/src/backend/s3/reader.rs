//! Reading objects that something else put in a bucket, such as backups.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::bucket::Bucket;
use crate::backend::{Location, Settings};

/// One request fetches this much, so a failure costs little and memory stays small.
const PIECE: u64 = 8 << 20;
const FIRST_REGION: &str = "us-east-1";

/// With no keys, the standard chain supplies them. With no region, the bucket is asked for its own.
#[derive(Default)]
pub struct S3Access {
    pub bucket: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub use_path_style: bool,
    pub ca_cert_pem: Option<String>,
    pub access_key: Option<String>,
    pub secret_key: Option<String>,
}

pub struct S3Reader(Bucket);

impl S3Access {
    fn bucket(&self, region: &str) -> Result<Bucket> {
        // Left out, the endpoint would come from the environment, where it is meant for the state's store.
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        let endpoint = self.endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com{suffix}"));
        let arguments = serde_json::from_value(json!({
            "bucket": self.bucket,
            "region": region,
            "endpoint": endpoint,
            "use_path_style": self.use_path_style,
            "access_key": self.access_key,
            "secret_key": self.secret_key,
        }))?;
        let bucket =
            Bucket::configure(&mut Settings::new(&Location { kind: "s3".into(), arguments, workspace: None }))?;
        match &self.ca_cert_pem {
            Some(bundle) => bucket.trusting(bundle),
            None => Ok(bucket),
        }
    }
}

impl S3Reader {
    pub async fn open(access: &S3Access) -> Result<S3Reader> {
        let bucket = access.bucket(access.region.as_deref().unwrap_or(FIRST_REGION))?;
        let found = if access.region.is_none() { bucket.own_region().await? } else { None };
        found.map_or(Ok(bucket), |region| access.bucket(&region)).map(S3Reader)
    }

    /// The key and size of each object whose key starts with `prefix`.
    pub async fn list(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        Ok(self.0.entries(prefix).await?.into_iter().map(|entry| (entry.key, entry.size)).collect())
    }

    /// `size` is the one that [`S3Reader::list`] gave.
    pub async fn copy(&self, key: &str, size: u64, to: &mut impl Write) -> Result<()> {
        for start in (0..size.div_ceil(PIECE)).map(|piece| piece * PIECE) {
            to.write_all(&self.0.range(key, start, size.min(start + PIECE)).await?)?;
        }
        Ok(())
    }
}
