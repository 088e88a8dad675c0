//! Stands before the simulator and does what only a real server would: it pages results, queues tasks,
//! ends sessions and insists on the order of elements.

use openssl::ssl::{SslAcceptor, SslConnector, SslFiletype, SslMethod};

use super::libraries::*;
use super::servers::accept_all;
use super::vcsim::{self, Vcsim};

pub const ADDRESS: &str = "127.0.0.1:8990";
const PAGE: usize = 4;

/// The order of the fields that kprov sends, in the API's schema.
const ORDERS: [(&str, &str); 5] = [
    (
        "spec|config|configSpec",
        "changeVersion name version uuid guestId annotation files flags numCPUs numCoresPerSocket memoryMB \
         memoryHotAddEnabled cpuHotAddEnabled deviceChange extraConfig firmware nestedHVEnabled",
    ),
    ("spec", "location template config powerOn snapshot"),
    ("spec|location", "datastore diskMoveType pool host disk"),
    ("deviceChange", "operation fileOperation device"),
    (
        "device",
        "key deviceInfo backing connectable controllerKey unitNumber busNumber sharedBus capacityInKB addressType macAddress",
    ),
];

#[derive(Default)]
pub struct Script {
    /// The session ends at the next call of each of these methods.
    pub expire_at: HashSet<&'static str>,
    /// The next call of this method is carried out, and never answered.
    pub swallow: Option<&'static str>,
    /// The simulator's clusters always have DRS.
    pub without_drs: bool,
    /// How often each method was called.
    pub calls: HashMap<String, usize>,
    pub misordered: Vec<String>,
    expired: HashSet<String>,
    polls: HashMap<String, usize>,
    /// By token, the session's cookie and the objects that are left.
    pages: Vec<(String, Vec<String>)>,
}

pub struct Proxy(Arc<Mutex<Script>>);

impl Proxy {
    pub fn start(vcsim: &Vcsim) -> Proxy {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        acceptor.set_private_key_file(vcsim.path("tls.key"), SslFiletype::PEM).unwrap();
        acceptor.set_certificate_chain_file(vcsim.path("tls.crt")).unwrap();
        let mut connector = SslConnector::builder(SslMethod::tls()).unwrap();
        connector.set_ca_file(vcsim.path("ca.crt")).unwrap();
        let (acceptor, connector) = (acceptor.build(), connector.build());
        let (listener, script) = (TcpListener::bind(ADDRESS).unwrap(), Arc::<Mutex<Script>>::default());
        let shared = script.clone();
        accept_all(listener, move |stream| serve(acceptor.accept(stream).ok()?, &connector, &shared));
        Proxy(script)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock()
    }
}

/// The text after the first `start`, up to `end`; empty if there is none.
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).map_or("", |(found, _)| found)
}

fn serve(stream: impl Read + Write, connector: &SslConnector, script: &Mutex<Script>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).ok().filter(|read| *read > 0)?;
        }
        let mut body = vec![0; between(&head, "content-length: ", "\r").parse().unwrap()];
        stream.read_exact(&mut body).ok()?;
        let answered = answer(&head, &String::from_utf8(body).unwrap(), connector, &mut script.lock());
        let Some((head, body)) = answered else { continue };
        let (status, cookie) = (between(&head, " ", "\r"), between(&head, "Set-Cookie: ", "\r"));
        let head = format!("HTTP/1.1 {status}\r\nSet-Cookie: {cookie}\r\nContent-Length: {}", body.len());
        write!(stream.get_mut(), "{head}\r\n\r\n{body}").ok()?;
    }
}

fn answer(head: &str, body: &str, connector: &SslConnector, script: &mut Script) -> Option<(String, String)> {
    let (mut method, mut cookie) = (between(body, "Body><", " "), between(head, "cookie: ", "\r"));
    if body.contains("<obj type=\"Task\">") {
        method = "poll";
    } else if method.is_empty() {
        method = "upload";
    }
    *script.calls.entry(method.into()).or_default() += 1;
    script.check_order(body);
    if script.expire_at.remove(method) {
        script.expired.insert(cookie.into());
    }
    if script.expired.contains(cookie) {
        cookie = "";
    }
    if method == "ContinueRetrievePropertiesEx" {
        let (owner, rest) = script.pages[between(body, "<token>", "<").parse::<usize>().unwrap()].clone();
        let fault = |class: &str| {
            let body = format!("<Envelope><Body><Fault><detail><{class}Fault/></detail></Fault></Body></Envelope>");
            ("HTTP/1.1 500 Error\r".into(), body)
        };
        return Some(match cookie {
            "" => fault("NotAuthenticated"),
            _ if cookie != owner => fault("InvalidArgument"),
            _ => ("HTTP/1.1 200 OK\r".into(), script.page(cookie, rest)),
        });
    }

    let mut server = connector.connect("127.0.0.1", TcpStream::connect(vcsim::ADDRESS).unwrap()).unwrap();
    let target = head.split_once(" HTTP/").unwrap().0;
    let headers = format!("Host: {ADDRESS}\r\nCookie: {cookie}\r\nContent-Length: {}", body.len());
    write!(server, "{target} HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
    let mut response = Vec::new();
    let _ = server.read_to_end(&mut response);
    let response = String::from_utf8(response).unwrap();
    let (head, mut reply) =
        response.split_once("\r\n\r\n").map(|(head, reply)| (format!("{head}\r\n"), reply.to_owned())).unwrap();
    if script.swallow.take_if(|swallowed| *swallowed == method).is_some() {
        return None;
    }
    if script.without_drs {
        reply = reply.replace("<drsConfig><enabled>true", "<drsConfig><enabled>false");
    }
    if method == "poll" && reply.contains("<state>success") {
        let polls = script.polls.entry(body.into()).or_default();
        if let Some(state) = ["<state>queued", "<state>running"].get(*polls) {
            reply = reply.replace("<result ", "<withheld ").replace("</result>", "</withheld>");
            reply = reply.replace("<state>success", state);
        }
        *polls += 1;
    }
    let objects: Vec<_> = reply
        .match_indices("<objects>")
        .map(|(at, _)| format!("<objects>{}</objects>", between(&reply[at..], "<objects>", "</objects>")))
        .collect();
    Some((head, if objects.len() > PAGE { script.page(cookie, objects) } else { reply }))
}

impl Script {
    fn page(&mut self, cookie: &str, mut objects: Vec<String>) -> String {
        let rest = objects.split_off(PAGE.min(objects.len()));
        let token = if rest.is_empty() { String::new() } else { format!("<token>{}</token>", self.pages.len()) };
        self.pages.push((cookie.into(), rest));
        let objects = objects.concat();
        format!("<Envelope><Body><Response><returnval>{token}{objects}</returnval></Response></Body></Envelope>")
    }

    fn check_order(&mut self, body: &str) {
        let mut open: Vec<(&str, Vec<&str>)> = vec![("", Vec::new())];
        for tag in body.split('<').skip(2) {
            let name = tag.split([' ', '>']).next().unwrap();
            if !name.starts_with('/') {
                open.last_mut().unwrap().1.push(name);
                open.push((name, Vec::new()));
                continue;
            }
            let (name, children) = open.pop().unwrap();
            for (_, order) in ORDERS.iter().filter(|(names, _)| names.split('|').any(|known| known == name)) {
                if !children.iter().filter_map(|child| order.split(' ').position(|field| field == *child)).is_sorted() {
                    self.misordered.push(format!("{name}: {children:?}"));
                }
            }
        }
    }
}
