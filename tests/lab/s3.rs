//! The s3 backend's credentials, and the ways of stores that imitate S3. A front before moto plays each of them.

use jiff::{SignedDuration, Timestamp};

use crate::backends::{PORT, moto, s3_at};
use crate::support::*;

const FRONT: u16 = 5001;
const ROLE: &str = "arn:aws:iam::123456789012:role/state";

struct Request {
    /// The method and the target.
    line: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    fn is_for_s3(&self) -> bool {
        self.header("authorization").contains("/s3/aws4_request")
    }

    fn access_key(&self) -> &str {
        self.header("authorization").split(['=', '/']).nth(1).unwrap_or_default()
    }
}

type Answer = Option<(u16, String)>;

fn refusal(status: u16, code: &str) -> Answer {
    Some((status, format!("<Error><Code>{code}</Code><Message>refused</Message></Error>")))
}

/// Requests that `rule` does not answer go on to moto, one at a time.
fn front(rule: impl FnMut(&mut Request) -> Answer + Send + 'static) {
    let rule = Mutex::new(rule);
    accept_all(TcpListener::bind(("127.0.0.1", FRONT)).unwrap(), move |stream| serve(stream, &rule));
}

fn serve(mut stream: TcpStream, rule: &Mutex<impl FnMut(&mut Request) -> Answer>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?;
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    let mut request = Request { line, headers: lines.filter_map(header).collect(), body: Vec::new() };
    request.body.resize(request.header("content-length").parse().unwrap_or(0), 0);
    reader.read_exact(&mut request.body).ok()?;
    let mut rule = rule.lock();
    if let Some((status, body)) = rule(&mut request) {
        return stream.write_all(reply(status, &body).as_bytes()).ok();
    }
    let mut moto = TcpStream::connect(("127.0.0.1", PORT)).ok()?;
    let headers: String = request.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("{}\r\n{headers}connection: close\r\n\r\n", request.line);
    moto.write_all(&[head.as_bytes(), &request.body].concat()).ok()?;
    std::io::copy(&mut moto, &mut stream).ok().map(drop)
}

/// A project whose backend names no keys, and which finds every AWS service at the front.
fn keyless(arguments: &str) -> Project {
    let project = backends::project(&format!("backend \"s3\" {{\nbucket = \"states\"\nkey = \"k\"\n{arguments}\n}}"));
    let home = project.dir().to_str().unwrap().to_owned();
    project.env("HOME", &home).env("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{FRONT}"))
}

/// What STS, SSO and a container's agent say. Each hands out a key that is named after it.
fn issue(request: &Request, name: &str, end: Timestamp) -> Answer {
    let form = String::from_utf8_lossy(&request.body);
    let action = form.split('&').find_map(|pair| pair.strip_prefix("Action="));
    let body = if let Some(action) = action {
        format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{action}{name}</AccessKeyId>\
             <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{end:.3}</Expiration>\
             </Credentials></{action}Result></{action}Response>"
        )
    } else if request.header("x-amz-sso_bearer_token") == "signed-in" {
        let keys = r#""accessKeyId":"sso","secretAccessKey":"s","sessionToken":"t""#;
        format!(r#"{{"roleCredentials":{{{keys},"expiration":{}}}}}"#, end.as_millisecond())
    } else if request.line.starts_with("GET /container") {
        format!(r#"{{"AccessKeyId":"container","SecretAccessKey":"s","Token":"t","Expiration":"{end:.3}"}}"#)
    } else {
        return refusal(400, "Unexpected");
    };
    Some((200, body))
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn every_source_of_credentials_signs_requests() {
    let _server = moto();
    let used = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = used.clone();
    front(move |request| {
        if !request.is_for_s3() {
            return issue(request, "", Timestamp::now() + SignedDuration::from_hours(1));
        }
        let region = request.header("authorization").split('/').nth(2).unwrap();
        seen.lock().insert(format!("{} in {region}", request.access_key()));
        None
    });
    let config = format!(
        r#"[default]
region = eu-west-1
aws_access_key_id = default
aws_secret_access_key = s
[profile process]
region = eu-west-2
credential_process = echo '{{"Version":1,"AccessKeyId":"process","SecretAccessKey":"s"}}'
[profile role]
region = eu-west-1
source_profile = default
role_arn = {ROLE}
[profile sso]
region = eu-west-1
sso_session = work
sso_account_id = 123456789012
sso_role_name = state
[sso-session work]
sso_region = eu-west-1
sso_start_url = https://sso.example.test/start
[profile bare]
region = eu-west-1
"#
    );
    let (keys, bare) = ([("AWS_ACCESS_KEY_ID", "exported"), ("AWS_SECRET_ACCESS_KEY", "s")], ("AWS_PROFILE", "bare"));
    let container = format!("http://127.0.0.1:{FRONT}/container");
    let assume = format!("assume_role = {{ role_arn = \"{ROLE}\", duration = \"15m\" }}");
    let web_identity = [bare, ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", ROLE)];
    for (arguments, environment, expected) in [
        ("", &[][..], "default in eu-west-1"),
        ("region = \"us-east-1\"", &keys, "exported in us-east-1"),
        ("access_key = \"block\"", &keys, "block in eu-west-1"),
        ("profile = \"process\"", &keys, "process in eu-west-2"),
        ("", &[("AWS_PROFILE", "role")], "AssumeRole in eu-west-1"),
        (&assume, &keys, "AssumeRole in eu-west-1"),
        ("profile = \"sso\"", &[], "sso in eu-west-1"),
        ("", &web_identity, "AssumeRoleWithWebIdentity in eu-west-1"),
        ("", &[bare, ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container)], "container in eu-west-1"),
    ] {
        let project = environment.iter().fold(keyless(arguments), |project, (name, value)| project.env(name, value));
        project.write(".aws/config", &config);
        project.write("token", "a.b.c");
        let cache: String = openssl::sha::sha1(b"work").iter().map(|byte| format!("{byte:02x}")).collect();
        let token = r#"{"accessToken":"signed-in","expiresAt":"2999-01-01T00:00:00Z"}"#;
        project.write(&format!(".aws/sso/cache/{cache}.json"), token);
        project.plan();
        assert_eq!(std::mem::take(&mut *used.lock()), [expected.to_owned()].into());
    }
    keyless("region = \"eu-west-1\"").plan_fails().says("no AWS credentials").says("aws sso login");
    keyless("assume_role = { arn = \"hunter2\" }").plan_fails().says("role_arn").never_says("hunter2");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_roles_keys_are_renewed_before_they_expire() {
    let _server = moto();
    let (ends, late) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(0)));
    let (issued, refused) = (ends.clone(), late.clone());
    front(move |request| {
        let mut ends = issued.lock();
        if !request.is_for_s3() {
            ends.push(Timestamp::now() + SignedDuration::from_secs(8));
            return issue(request, &(ends.len() - 1).to_string(), ends[ends.len() - 1]);
        }
        let end = ends[request.access_key()["AssumeRole".len()..].parse::<usize>().unwrap()];
        *refused.lock() += usize::from(end < Timestamp::now());
        None
    });
    let keys = "access_key = \"a\"\nsecret_key = \"s\"\nregion = \"us-east-1\"\nlease = \"10s\"";
    let (project, gate) =
        (keyless(&format!("{keys}\nassume_role = {{ role_arn = \"{ROLE}\" }}")), StateServer::start());
    let mut apply = held_apply(&project, &gate);
    apply.wait_until("the first keys have expired", |_| ends.lock()[0] < Timestamp::now());
    gate.open_gate();
    apply.wait().ok();
    assert_eq!(*late.lock(), 0);
    assert!((2..20).contains(&ends.lock().len()));
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_file_of_keys_is_read_again_when_they_are_refused() {
    let _server = moto();
    let valid = Arc::new(Mutex::new("first"));
    let current = valid.clone();
    front(move |request| refusal(400, "ExpiredToken").filter(|_| request.access_key() != *current.lock()));
    let (project, gate) = (keyless("region = \"us-east-1\""), StateServer::start());
    project.write(".aws/credentials", "[default]\naws_access_key_id = first\naws_secret_access_key = s\n");
    let apply = held_apply(&project, &gate);
    project.edit(".aws/credentials", "first", "second");
    *valid.lock() = "second";
    gate.open_gate();
    apply.wait().ok();
    *valid.lock() = "third";
    project.plan_fails().says("ExpiredToken");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_role_is_assumed_through_the_https_proxy() {
    let _server = moto();
    let asked = Arc::new(Mutex::new(String::new()));
    let seen = asked.clone();
    front(move |request| {
        seen.lock().clone_from(&request.line);
        refusal(403, "Forbidden")
    });
    let keys = "access_key = \"a\"\nsecret_key = \"s\"\nregion = \"us-east-1\"";
    let role = format!("assume_role = {{ role_arn = \"{ROLE}\" }}\nendpoints = {{ sts = \"https://127.0.0.1:5443\" }}");
    let project = keyless(&format!("{keys}\n{role}")).env("HTTPS_PROXY", &format!("127.0.0.1:{FRONT}"));
    project.env("NO_PROXY", "none.test").plan_fails().says("cannot assume the role");
    assert_eq!(*asked.lock(), "CONNECT 127.0.0.1:5443 HTTP/1.1");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_store_that_matches_only_bare_etags_is_fenced_like_any() {
    let _server = moto();
    front(|request| {
        let etag = request.headers.get_mut("if-match")?;
        if etag.starts_with('"') {
            return refusal(412, "PreconditionFailed");
        }
        *etag = format!("\"{etag}\"");
        None
    });
    backends::fences_off_a_lost_lock(&s3_at(FRONT, "1h"), force_unlock);
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_store_that_cannot_compare_etags_is_refused_before_any_step() {
    let _server = moto();
    front(|request| {
        let is_quoted = request.headers.get("if-match")?.starts_with('"');
        if request.line.contains("ignoring") || (request.line.contains("lax") && !is_quoted) {
            request.headers.remove("if-match");
            return None;
        }
        refusal(412, "PreconditionFailed")
    });
    for (key, expected) in [("ignoring", "ignores"), ("lax", "ignores"), ("refusing", "refuses a write")] {
        let project = backends::project(&s3_at(FRONT, "1h").replace("lab/", key));
        project.apply_fails().says(&format!("this store {expected}"));
        assert_eq!(backends::files_made(&project), 0);
    }
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn force_unlock_gives_up_on_a_store_that_keeps_refusing() {
    let _server = moto();
    let refused = Arc::new(Mutex::new(0));
    let count = refused.clone();
    front(move |request| {
        let is_release = request.headers.contains_key("if-match")
            && String::from_utf8_lossy(&request.body).contains("\"lock\": null");
        *count.lock() += usize::from(is_release);
        refusal(409, "ConditionalRequestConflict").filter(|_| is_release)
    });
    let project = backends::project(&s3_at(FRONT, "1h"));
    drop(held_apply(&project, &StateServer::start()));
    let said = project.plan_fails().stderr;
    let id = &said.split_once("lock ID ").unwrap().1[..36];
    project.run(&["force-unlock", "-force", id]).fails().says("keeps refusing");
    assert_eq!(*refused.lock(), 7);
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_store_that_takes_one_write_a_second_to_a_key_is_not_pressed() {
    let _server = moto();
    let (throttled, mut written) = (Arc::new(Mutex::new(0)), HashMap::new());
    let count = throttled.clone();
    front(move |request| {
        if !request.line.starts_with("PUT") {
            return None;
        }
        if written.get(&request.line).is_some_and(|last: &Instant| last.elapsed() < Duration::from_secs(1)) {
            *count.lock() += 1;
            return refusal(429, "TooManyRequests");
        }
        written.insert(request.line.clone(), Instant::now());
        None
    });
    let project = backends::project(&s3_at(FRONT, "60s"));
    project.apply().says("4 added");
    assert!(*throttled.lock() <= 3, "only the first write that came too soon is refused, until it backs off");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn every_upload_has_the_checksum_that_object_lock_wants() {
    let _server = moto();
    front(|request| {
        let digest = openssl::hash::hash(openssl::hash::MessageDigest::md5(), &request.body).unwrap();
        let lacks = request.line.starts_with("PUT") && request.header("content-md5") != BASE64_STANDARD.encode(digest);
        refusal(400, "InvalidRequest").filter(|_| lacks)
    });
    backends::project(&s3_at(FRONT, "60s")).apply();
}
