//! A running `kprov serve`, and a bare HTTP client for it.

use super::libraries::*;
use super::{Project, Running};

pub struct BootServer {
    pub process: Running,
    /// Its HTTP address.
    pub http: String,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    fn new(head: &str, body: &str) -> Answer {
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).unwrap_or(0);
        Answer { status, head: head.into(), body: body.into() }
    }
}

/// A connection that is kept alive.
pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: &str) -> Client {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Client(BufReader::new(stream))
    }

    pub fn get(&mut self, target: &str) -> Answer {
        self.0.get_mut().write_all(format!("GET {target} HTTP/1.1\r\nHost: boot\r\n\r\n").as_bytes()).unwrap();
        let head: Vec<_> = self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        let mut body = String::new();
        self.0.by_ref().take(length).read_to_string(&mut body).unwrap();
        Answer::new(&head.join("\r\n"), &body)
    }
}

impl BootServer {
    /// Serves the project's directory `data`, on a free port of loopback unless `flags` say otherwise.
    pub fn start(project: &Project, flags: &[&str]) -> BootServer {
        let mut process = project.spawn(&[&["serve", "-data-dir", "data", "-address", "127.0.0.1:0"], flags].concat());
        process.wait_until_it_says(" ready\n");
        let mut server = BootServer { process, http: String::new() };
        server.http = server.address_of("HTTP");
        server
    }

    /// Where it says that it serves `HTTP`, `gRPC` or `TFTP`.
    pub fn address_of(&self, protocol: &str) -> String {
        let printed = self.process.printed();
        printed.split_once(&format!("{protocol} on ")).unwrap().1.split([';', ',']).next().unwrap().to_owned()
    }

    /// For the project that it serves, whose `data/tls` has the keys.
    pub fn provider_block(&self) -> String {
        let keys = [("ca", "ca.crt"), ("client_cert", "client.crt"), ("client_key", "client.key")];
        let keys = keys.map(|(argument, file)| format!("{argument} = file(\"data/tls/{file}\")\n")).concat();
        format!("provider \"matchbox\" {{\nendpoint = {:?}\n{keys}}}\n", self.address_of("gRPC"))
    }

    /// A number from one of its files in `/proc`.
    pub fn figure(&self, file: &str, name: &str) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.process.id())).unwrap();
        text.split_once(&format!("{name}:")).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.http)
    }

    pub fn get(&self, target: &str) -> Answer {
        self.request(&format!("GET {target} HTTP/1.0\r\n\r\n"))
    }

    /// The body of an answer that must be a success.
    #[track_caller]
    pub fn fetch(&self, target: &str) -> String {
        let answer = self.get(target);
        assert_eq!(answer.status, 200, "for {target}; the server printed:\n{}", self.process.printed());
        answer.body
    }

    /// Sends the text as it is. The status is 0 if the server just hangs up.
    pub fn request(&self, text: &str) -> Answer {
        let mut stream = TcpStream::connect(&self.http).unwrap();
        let mut bytes = Vec::new();
        let _ = stream.write_all(text.as_bytes());
        let _ = stream.read_to_end(&mut bytes);
        let answer = String::from_utf8_lossy(&bytes);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        Answer::new(head, body)
    }
}
