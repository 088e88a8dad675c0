//! moto, behind a proxy that does what AWS does and moto doesn't: it loses replies, honours client
//! tokens, throttles, learns of new objects late, pages in small steps and keeps changes pending.

use kprov_planner::Address;

use super::libraries::*;
use super::servers::{accept_all, read_head, reply};
use super::{Process, Project, eventually, sh};

/// Each test has a network of its own, so any port is free.
const MOTO: &str = "127.0.0.1:5000";
const PROXY: &str = "127.0.0.1:5001";

#[derive(Default)]
pub struct Script {
    /// The actions that were asked for, refused ones included.
    pub calls: Vec<String>,
    /// The next call of each is carried out, and its connection closed with no reply.
    pub lose: HashSet<&'static str>,
    /// Calls of this are carried out, and never answered.
    pub swallow: Option<&'static str>,
    /// Calls of each get this error; the next call only, unless it is `DependencyViolation`.
    pub errors: HashMap<&'static str, &'static str>,
    /// Every third call is throttled, pages are small, and describes miss what was just made.
    pub unkind: bool,
    /// This many more replies to each lack the first XML element with this name.
    pub lacking: HashMap<&'static str, (&'static str, usize)>,
    /// What instances have printed, by ID. moto has one text for all.
    consoles: HashMap<String, String>,
    pub client_tokens: HashMap<String, String>,
    /// How many more describes come back empty.
    blind: usize,
    pending: bool,
}

impl Script {
    pub fn count(&self, action: &str) -> usize {
        self.calls.iter().filter(|call| *call == action).count()
    }
}

pub struct Moto {
    _process: Process,
    script: Arc<Mutex<Script>>,
}

impl Moto {
    /// The thread must be isolated already.
    pub fn start() -> Moto {
        Moto::run(&mut Command::new("moto_server"))
    }

    /// With the images that a JSON file lists, in place of moto's own.
    pub fn with_images(file: &Path) -> Moto {
        Moto::run(Command::new("moto_server").env("MOTO_AMIS_PATH", file))
    }

    fn run(command: &mut Command) -> Moto {
        let process =
            command.args(["-H", "127.0.0.1", "-p", "5000"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process = Process(process.expect("moto_server is installed; run tests/run"));
        let moto = Moto { _process: process, script: Arc::default() };
        let (listener, script) = (TcpListener::bind(PROXY).unwrap(), moto.script.clone());
        accept_all(listener, move |stream| serve(stream, &script));
        eventually("moto listens", || TcpStream::connect(MOTO).is_ok());
        // The first call loads EC2's model, which is slow.
        moto.ec2("DescribeVpcs");
        moto
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock()
    }

    fn curl(&self, service: &str, arguments: &str) -> String {
        let signing = format!("-u test:test --aws-sigv4 aws:amz:us-east-1:{service}");
        sh(&format!("curl -sS --fail-with-body --noproxy '*' {signing} {arguments}")).ok().stdout
    }

    /// Calls EC2 behind kprov's back. `query` is the action and its parameters.
    pub fn ec2(&self, query: &str) -> String {
        self.curl("ec2", &format!("http://{MOTO}/ -d 'Version=2016-11-15&Action={query}'"))
    }

    /// The value of a parameter in SSM, decrypted.
    pub fn parameter(&self, name: &str) -> String {
        let headers = "-H x-amz-target:AmazonSSM.GetParameter -H content-type:application/x-amz-json-1.1";
        let question = json!({ "Name": name, "WithDecryption": true });
        let answer = self.curl("ssm", &format!("http://{MOTO}/ {headers} -d '{question}'"));
        serde_json::from_str::<Value>(&answer).unwrap()["Parameter"]["Value"].as_str().unwrap().into()
    }

    /// Has an instance's console show a key as Flatcar's login prompt does.
    pub fn print_host_key(&self, id: &str, key: &str) {
        let listed = sh(&format!("echo '{}' | ssh-keygen -l -f -", key.trim())).ok().stdout;
        let text = format!("SSH host key: {} (ED25519)\r\nlocalhost login: ", listed.split(' ').nth(1).unwrap());
        self.script().consoles.insert(id.into(), openssl::base64::encode_block(text.as_bytes()));
    }

    pub fn live_instances(&self) -> Vec<String> {
        let query = "DescribeInstances&Filter.1.Name=instance-state-name&Filter.1.Value.1=running&MaxResults=1000";
        each(&self.ec2(query), "instanceId")
    }

    pub fn any_image(&self) -> String {
        each(&self.ec2("DescribeImages&Owner.1=amazon"), "imageId").remove(0)
    }

    pub fn zones(&self) -> Vec<String> {
        each(&self.curl("route53", &format!("http://{MOTO}/2013-04-01/hostedzone")), "Id")
    }

    /// `NAME TYPE VALUE` for each value in the only zone, but for its own NS and SOA.
    pub fn records(&self) -> Vec<String> {
        let Some(zone) = self.zones().pop() else { return Vec::new() };
        let listing = self.curl("route53", &format!("http://{MOTO}/2013-04-01{zone}/rrset"));
        let values = |set: String| {
            let (name, kind) = (each(&set, "Name").remove(0), each(&set, "Type").remove(0));
            let own = ["NS", "SOA"].contains(&&*kind);
            each(&set, "Value").into_iter().filter(move |_| !own).map(move |value| format!("{name} {kind} {value}"))
        };
        each(&listing, "ResourceRecordSet").into_iter().flat_map(values).collect()
    }

    pub fn set_record(&self, name: &str, address: &str) {
        let change = format!(
            "<ChangeResourceRecordSetsRequest><ChangeBatch><Changes><Change><Action>UPSERT</Action><ResourceRecordSet>\
             <Name>{name}.</Name><Type>A</Type><TTL>60</TTL><ResourceRecords><ResourceRecord><Value>{address}</Value>\
             </ResourceRecord></ResourceRecords></ResourceRecordSet></Change></Changes></ChangeBatch></ChangeResourceRecordSetsRequest>"
        );
        let arguments =
            format!("http://{MOTO}/2013-04-01{}/rrset/ -H 'Content-Type: text/xml' -d '{change}'", self.zones()[0]);
        self.curl("route53", &arguments);
    }
}

impl Project {
    #[must_use]
    pub fn on_moto(self) -> Project {
        (self.env("AWS_ENDPOINT_URL", &format!("http://{PROXY}")).env("AWS_REGION", "us-east-1"))
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test")
            .env("AWS_EC2_METADATA_DISABLED", "true")
    }
}

pub fn workload(nodes: usize) -> Project {
    Project::copy_of("tests/workloads/aws").on_moto().env("TF_VAR_nodes", &nodes.to_string())
}

pub fn attribute(project: &Project, address: &str, name: &str) -> String {
    let key = address.parse::<Address>().unwrap().into();
    project.state().objects[&key].attributes.attr(name).as_str().unwrap().into()
}

/// moto's default VPC is always there.
#[track_caller]
pub fn assert_nothing_left(moto: &Moto, project: &Project) {
    let found = (moto.live_instances().len(), moto.zones().len(), each(&moto.ec2("DescribeVpcs"), "vpcId").len());
    assert_eq!(found, (0, 0, 1));
    assert!(project.state().objects.is_empty() && project.state().intents.is_empty());
}

/// The distinct contents of the XML elements with this name, in order.
pub fn each(xml: &str, name: &str) -> Vec<String> {
    let (open, close, mut seen) = (format!("<{name}>"), format!("</{name}>"), HashSet::new());
    let contents = xml.split(&open).skip(1).filter_map(|rest| rest.split(&close).next());
    contents.filter(|text| seen.insert(*text)).map(String::from).collect()
}

fn parameter<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    body.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn serve(mut stream: TcpStream, script: &Mutex<Script>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let mut head = read_head(&mut reader);
    let length =
        head.iter().position(|line| line.to_lowercase().starts_with("content-length:")).map(|at| head.remove(at));
    let mut body = vec![0; length.map_or(0, |line| line[15..].trim().parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let mut body = String::from_utf8(body).unwrap();

    let line = head.first()?.clone();
    let action = parameter(&body, "Action").map(String::from).unwrap_or_else(|| {
        match (line.starts_with("POST"), line.contains("/rrset"), line.contains("/change/")) {
            (true, true, _) => "ChangeResourceRecordSets",
            (false, true, _) => "ListResourceRecordSets",
            (_, _, true) => "GetChange",
            (true, ..) if line.contains("/hostedzone ") => "CreateHostedZone",
            _ => "OtherRoute53",
        }
        .into()
    });
    let is_ec2 = parameter(&body, "Version") == Some("2016-11-15");
    let refusal = |code: &str| {
        let error = format!("<Error><Code>{code}</Code><Message>injected</Message></Error>");
        match is_ec2 {
            true => {
                let status = if code == "RequestLimitExceeded" { 503 } else { 400 };
                reply(status, &format!("<Response><Errors>{error}</Errors></Response>"))
            }
            false => reply(400, &format!("<ErrorResponse>{error}</ErrorResponse>")),
        }
    };

    // moto isn't safe for concurrent writes, so the lock is held until it has answered.
    let mut script = script.lock();
    script.calls.push(action.clone());
    let token = parameter(&body, "ClientToken").filter(|_| action == "RunInstances").map(String::from);
    let answer = if script.unkind && script.calls.len().is_multiple_of(3) {
        refusal(if is_ec2 { "RequestLimitExceeded" } else { "Throttling" })
    } else if let Some(code) = script.errors.get(&*action).copied() {
        script.errors.retain(|failing, code| *failing != action || *code == "DependencyViolation");
        refusal(code)
    } else if action == "GetConsoleOutput"
        && let Some(text) = script.consoles.get(parameter(&body, "InstanceId")?)
    {
        reply(200, &format!("<{action}Response><output>{text}</output></{action}Response>"))
    } else if is_ec2 && action.starts_with("Describe") && body.contains("Filter.1") && script.blind > 0 {
        script.blind -= 1;
        reply(200, &format!("<{action}Response></{action}Response>"))
    } else {
        if script.unkind && action == "DescribeInstances" {
            body += "&MaxResults=2";
        } else if script.unkind && action == "ListResourceRecordSets" {
            let join = if line.contains('?') { '&' } else { '?' };
            head[0] = line.replace(" HTTP/", &format!("{join}maxitems=60 HTTP/"));
        }
        let known = token.as_ref().and_then(|token| script.client_tokens.get(token)).cloned();
        let mut answer = known.unwrap_or_else(|| forward(&head, &body));
        script.client_tokens.extend(token.map(|token| (token, answer.clone())));
        match &*action {
            "ChangeResourceRecordSets" => script.pending = true,
            "GetChange" if std::mem::take(&mut script.pending) => {
                answer = reply(200, &answer.split_once("\r\n\r\n")?.1.replace("INSYNC", "PENDING"));
            }
            _ if script.unkind && (action.starts_with("Create") || action == "RunInstances") => script.blind = 2,
            _ => {}
        }
        if let Some((name, left @ 1..)) = script.lacking.get_mut(&*action) {
            *left -= 1;
            answer = reply(200, &answer.split_once("\r\n\r\n")?.1.replacen(&format!("{name}>"), "ignored>", 2));
        }
        if script.lose.remove(&*action) {
            return None;
        }
        if script.swallow == Some(&action) {
            drop(script);
            return stream.read(&mut [0]).ok().map(drop);
        }
        answer
    };
    drop(script);
    stream.write_all(answer.as_bytes()).ok()
}

fn forward(head: &[String], body: &str) -> String {
    let (mut moto, mut answer) = (TcpStream::connect(MOTO).unwrap(), String::new());
    let request = format!("{}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", head.join("\r\n"), body.len());
    moto.write_all(request.as_bytes()).unwrap();
    moto.read_to_string(&mut answer).unwrap();
    answer
}
