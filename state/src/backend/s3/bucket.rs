//! The few S3 calls that state and backups need.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::SignedDuration;
use md5::{Digest, Md5};
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::session::{Session, Signer};
use super::xml::{Entry, Page, Refusal};
use crate::backend::Settings;
use crate::backend::remote::{Reply, exchange, http_client, parse_url};

/// An ETag that no object has.
pub const WRONG_ETAG: &str = "\"00000000000000000000000000000000\"";

const ENCRYPTION: &str = "x-amz-server-side-encryption";
const KMS_KEY: &str = "x-amz-server-side-encryption-aws-kms-key-id";

/// How often R2 lets one key be written.
const THROTTLED_PACE: Duration = Duration::from_secs(1);

pub struct Bucket {
    pub name: String,
    /// Where it is, if not at AWS.
    pub origin: Option<String>,
    client: Client,
    /// `None` for AWS's own.
    endpoint: Option<Url>,
    path_style: bool,
    session: Session,
    manners: Mutex<Manners>,
    /// Asks for server-side encryption.
    put_headers: Vec<(&'static str, String)>,
}

/// What this store has been found to want of conditional writes.
#[derive(Default)]
struct Manners {
    /// It matches no ETag in quotes, as some versions of Ceph and Spaces don't.
    bare_etags: bool,
    /// Once it has throttled one, when the next may be sent.
    next_write: Option<Instant>,
}

#[derive(Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Endpoints {
    s3: Option<String>,
    sts: Option<String>,
}

pub struct Found {
    pub body: Vec<u8>,
    pub etag: String,
    /// By the server's clock, to the second, if it said.
    pub age: Option<SignedDuration>,
}

impl Bucket {
    /// It reads the last of the backend's settings.
    pub fn configure(settings: &mut Settings) -> Result<Bucket> {
        let name = settings.text("bucket", &[])?;
        let endpoint = settings.text("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])?;
        let endpoints = settings.raw("endpoints").map_or(Ok(Endpoints::default()), serde::Deserialize::deserialize);
        let endpoints: Endpoints =
            endpoints.ok().context("`endpoints` in the s3 backend must be { s3 = \"URL\" }, and may add `sts`")?;
        let session = Session::configure(settings, endpoints.sts)?;
        let path_style = settings.flag("use_path_style")?;
        let put_headers = match (settings.flag("encrypt")?, settings.text("kms_key_id", &[])?) {
            (_, Some(key)) => vec![(ENCRYPTION, "aws:kms".into()), (KMS_KEY, key)],
            (true, None) => vec![(ENCRYPTION, "AES256".into())],
            (false, None) => Vec::new(),
        };
        settings.finish()?;

        let name = name.context("the s3 backend needs `bucket`")?;
        check_name("bucket", &name)?;
        let endpoint = endpoints.s3.or(endpoint).map(|url| parse_url("endpoint", &url)).transpose()?;
        let origin = endpoint.as_ref().map(|url| url.origin().ascii_serialization());
        let (client, manners) = (http_client().build()?, Mutex::default());
        Ok(Bucket { name, origin, client, endpoint, path_style, session, manners, put_headers })
    }

    /// `target` is an encoded key, or a query.
    fn url(&self, region: &str, target: &str) -> Result<Url> {
        check_name("region", region)?;
        let (name, suffix) = (&self.name, if region.starts_with("cn-") { ".cn" } else { "" });
        let aws = || Url::parse(&format!("https://s3.{region}.amazonaws.com{suffix}"));
        let endpoint = self.endpoint.clone().map_or_else(aws, Ok)?;
        let base = endpoint.as_str().trim_end_matches('/');
        // Neither a wildcard certificate nor an IP address has room for a dotted name in front.
        Ok(Url::parse(&if self.path_style || name.contains('.') || endpoint.domain().is_none() {
            format!("{base}/{name}/{target}")
        } else {
            format!("{}/{target}", base.replacen("://", &format!("://{name}."), 1))
        })?)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Found>> {
        let reply = self.call(Method::GET, &encode(key, "/"), &[], &[]).await?;
        if error_code(&reply) == "NoSuchKey" {
            return Ok(None);
        }
        let reply = success(reply)?;
        let time = |name| jiff::fmt::rfc2822::parse(reply.headers.get(name)?.to_str().ok()?).ok();
        let age = time("date").zip(time("last-modified")).map(|(now, then)| now.duration_since(&then));
        Ok(Some(Found { etag: etag(&reply)?, age, body: reply.body }))
    }

    pub async fn put(&self, key: &str, body: &[u8]) -> Result<()> {
        success(self.upload(key, None, body).await?).map(drop)
    }

    /// Writes only if the object has this ETag, or with none doesn't exist. Returns its new ETag.
    pub async fn swap(&self, key: &str, expected: Option<&str>, body: &[u8]) -> Result<Option<String>> {
        let mut manners = self.manners.lock().await;
        let mut reply = self.upload_if(&mut manners, key, expected, body).await?;
        if !manners.bare_etags && self.refused_a_match(&reply, key, expected).await? {
            manners.bare_etags = true;
            let trial = self.upload_if(&mut manners, key, Some(WRONG_ETAG), body).await;
            manners.bare_etags = trial.as_ref().is_ok_and(|trial| trial.status == StatusCode::PRECONDITION_FAILED);
            ensure!(!trial?.status.is_success(), "this store ignores conditional writes; use another backend");
            reply = self.upload_if(&mut manners, key, expected, body).await?;
        }
        let hopeless = self.refused_a_match(&reply, key, expected).await?;
        ensure!(!hopeless, "this store refuses a write whose If-Match holds, so it cannot lock; use another backend");
        let lost = matches!(reply.status, StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT);
        if lost || error_code(&reply) == "NoSuchKey" { Ok(None) } else { etag(&success(reply)?).map(Some) }
    }

    async fn refused_a_match(&self, reply: &Reply, key: &str, expected: Option<&str>) -> Result<bool> {
        let is_refused = reply.status == StatusCode::PRECONDITION_FAILED && expected.is_some();
        Ok(is_refused && self.get(key).await?.is_some_and(|found| Some(&*found.etag) == expected))
    }

    async fn upload_if(&self, manners: &mut Manners, key: &str, etag: Option<&str>, body: &[u8]) -> Result<Reply> {
        let etag = etag.map(|etag| if manners.bare_etags { etag.trim_matches('"') } else { etag });
        let condition = etag.map_or(("if-none-match", "*".into()), |etag| ("if-match", etag.into()));
        if let Some(turn) = manners.next_write {
            tokio::time::sleep_until(turn).await;
        }
        let reply = self.upload(key, Some(condition), body).await?;
        if reply.was_throttled || manners.next_write.is_some() {
            manners.next_write = Some(Instant::now() + THROTTLED_PACE);
        }
        Ok(reply)
    }

    async fn upload(&self, key: &str, condition: Option<(&'static str, String)>, body: &[u8]) -> Result<Reply> {
        // A bucket with Object Lock takes nothing without a checksum, and every store knows this one.
        let checksum = ("content-md5", BASE64_STANDARD.encode(Md5::digest(body)));
        let headers: Vec<_> = self.put_headers.iter().cloned().chain([checksum]).chain(condition).collect();
        self.call(Method::PUT, &encode(key, "/"), &headers, body).await
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        success(self.call(Method::DELETE, &encode(key, "/"), &[], &[]).await?).map(drop)
    }

    /// The names in a folder.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let entries = self.entries(folder).await?;
        Ok(entries.iter().filter_map(|entry| entry.key.rsplit('/').next()).map(String::from).collect())
    }

    /// The objects whose keys start with `prefix`.
    pub async fn entries(&self, prefix: &str) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let mut query = format!("?list-type=2&prefix={}", encode(prefix, ""));
            let last = entries.last().map(|entry| entry.key.clone());
            if let Some(last) = &last {
                query += &format!("&start-after={}", encode(last, ""));
            }
            let page = Page::read(&success(self.call(Method::GET, &query, &[], &[]).await?)?.body)?;
            entries.extend(page.contents);
            if !page.is_truncated || entries.last().map(|entry| &entry.key) <= last.as_ref() {
                return Ok(entries);
            }
        }
    }

    /// The bytes of an object from `start` up to, but without, `end`.
    pub async fn range(&self, key: &str, start: u64, end: u64) -> Result<Vec<u8>> {
        let range = [("range", format!("bytes={start}-{}", end - 1))];
        let body = success(self.call(Method::GET, &encode(key, "/"), &range, &[]).await?)?.body;
        ensure!(body.len() as u64 == end - start, "S3 sent {} bytes where {} were asked for", body.len(), end - start);
        Ok(body)
    }

    /// The bucket's region, if the store names one. AWS does even when it refuses.
    pub async fn own_region(&self) -> Result<Option<String>> {
        let reply = self.call(Method::GET, "?list-type=2&max-keys=1", &[], &[]).await?;
        let named = reply.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        Ok(named.filter(|region| !region.is_empty()).map(String::from))
    }

    /// Trusts these CAs alone.
    pub fn trusting(self, bundle: &str) -> Result<Bucket> {
        let roots = reqwest::Certificate::from_pem_bundle(bundle.as_bytes())?;
        Ok(Bucket { client: http_client().tls_certs_only(roots).build()?, ..self })
    }

    async fn call(&self, method: Method, target: &str, headers: &[(&str, String)], body: &[u8]) -> Result<Reply> {
        let mut is_retry = false;
        loop {
            let signer = self.session.signer().await?;
            let url = self.url(&signer.region, target)?;
            let reply = exchange(|| self.signed(&signer, &method, &url, headers, body, SystemTime::now())).await?;
            let stale =
                ["ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired", "InvalidAccessKeyId"];
            if std::mem::replace(&mut is_retry, true) || !stale.contains(&&*error_code(&reply)) {
                return Ok(reply);
            }
            self.session.forget(&signer).await;
        }
    }

    fn signed(
        &self,
        signer: &Signer,
        method: &Method,
        url: &Url,
        headers: &[(&str, String)],
        body: &[u8],
        now: SystemTime,
    ) -> Result<RequestBuilder> {
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let identity = signer.credentials.clone().into();
        let parameters = SigningParams::builder().identity(&identity).region(&signer.region).name("s3");
        let parameters = parameters.time(now).settings(settings).build()?.into();
        let given = headers.iter().map(|(name, value)| (*name, value.as_str()));
        let signable = SignableRequest::new(method.as_str(), url.as_str(), given.clone(), SignableBody::Bytes(body))?;
        let (signature, _) = sign(signable, &parameters)?.into_parts();
        let request = self.client.request(method.clone(), url.clone()).body(body.to_vec());
        Ok(given.chain(signature.headers()).fold(request, |request, (name, value)| request.header(name, value)))
    }
}

fn check_name(argument: &str, text: &str) -> Result<()> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    ensure!(is_plain, "the s3 backend's `{argument}` must be a plain name");
    Ok(())
}

/// Percent-encodes as signatures require.
fn encode(text: &str, keep: &str) -> String {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"-._~".contains(&b) || keep.as_bytes().contains(&b);
    text.bytes().map(|b| if is_plain(b) { char::from(b).to_string() } else { format!("%{b:02X}") }).collect()
}

fn error_code(reply: &Reply) -> String {
    if reply.status.is_success() { String::new() } else { Refusal::read(&reply.body).code }
}

fn success(reply: Reply) -> Result<Reply> {
    if reply.status.is_success() {
        return Ok(reply);
    }
    let Refusal { code, message } = Refusal::read(&reply.body);
    Err(anyhow!("S3 answered {} {code}: {message}", reply.status.as_u16()))
}

fn etag(reply: &Reply) -> Result<String> {
    Ok(reply.headers.get("etag").context("S3 sent no ETag")?.to_str()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    /// The inputs and the signature are those of the PUT example in S3's documentation.
    #[test]
    fn requests_are_signed_as_s3_expects() {
        let arguments = serde_json::json!({
            "bucket": "examplebucket",
            "region": "us-east-1",
            "endpoint": "https://s3.amazonaws.com",
            "access_key": "AKIAIOSFODNN7EXAMPLE",
            "secret_key": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        });
        let location =
            Location { kind: "s3".into(), arguments: arguments.as_object().unwrap().clone(), workspace: None };
        let bucket = Bucket::configure(&mut Settings::new(&location)).unwrap();
        let signer = crate::backend::remote::wait(bucket.session.signer()).unwrap();
        let url = bucket.url(&signer.region, &encode("test$file.text", "/")).unwrap();
        let headers =
            [("date", "Fri, 24 May 2013 00:00:00 GMT".into()), ("x-amz-storage-class", "REDUCED_REDUNDANCY".into())];
        let now = "2013-05-24T00:00:00Z".parse::<jiff::Timestamp>().unwrap().into();
        let request = bucket.signed(&signer, &Method::PUT, &url, &headers, b"Welcome to Amazon S3.", now).unwrap();
        let request = request.build().unwrap();
        let authorization = request.headers()["authorization"].to_str().unwrap();
        let signature = "=98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd";
        assert!(authorization.ends_with(signature), "{authorization}");
    }
}
