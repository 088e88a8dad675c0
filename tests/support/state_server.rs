//! An HTTP state server with GitLab's rules, and a gate that holds an apply until a test opens it.

use super::libraries::*;
use super::servers::{accept_all, read_head};

pub struct StateServer {
    pub port: u16,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    /// By what stands before `/state` in their paths.
    states: BTreeMap<String, Stored>,
    gate_is_open: bool,
}

#[derive(Default)]
struct Stored {
    versions: BTreeMap<u64, Vec<u8>>,
    lock: Option<Value>,
}

impl StateServer {
    pub fn start() -> StateServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = StateServer { port: listener.local_addr().unwrap().port(), held: Arc::default() };
        let held = server.held.clone();
        accept_all(listener, move |stream| serve(stream, &held));
        server
    }

    /// A `backend` block for a server on this port.
    pub fn backend(port: u16) -> String {
        let url = format!("http://127.0.0.1:{port}/state");
        format!(
            "backend \"http\" {{\naddress = \"{url}\"\nlock_address = \"{url}/lock\"\nunlock_address = \"{url}/lock\"\n\
             lock_method = \"POST\"\nunlock_method = \"DELETE\"\n}}"
        )
    }

    pub fn gate_url(&self) -> String {
        format!("http://127.0.0.1:{}/gate", self.port)
    }

    pub fn open_gate(&self) {
        self.held.lock().gate_is_open = true;
    }

    pub fn lose_state(&self) {
        self.held.lock().states.values_mut().for_each(|state| state.versions.clear());
    }

    /// Every version that it has been sent.
    pub fn contents(&self) -> String {
        let held = self.held.lock();
        held.states
            .values()
            .flat_map(|state| state.versions.values())
            .map(|bytes| String::from_utf8_lossy(bytes))
            .collect()
    }
}

fn serve(mut stream: TcpStream, held: &Mutex<Held>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head = read_head(&mut reader);
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let mut words = head.first()?.split(' ');
    let (status, body) = held.lock().answer(words.next()?, words.next()?, body);
    let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.into_bytes(), body].concat()).ok()
}

impl Held {
    fn answer(&mut self, method: &str, target: &str, body: Vec<u8>) -> (u16, Vec<u8>) {
        match target.find("/state").map(|at| target.split_at(at)) {
            Some((name, target)) => self.states.entry(name.into()).or_default().answer(method, target, body),
            None => (if target == "/gate" && self.gate_is_open { 200 } else { 404 }, Vec::new()),
        }
    }
}

impl Stored {
    fn answer(&mut self, method: &str, target: &str, body: Vec<u8>) -> (u16, Vec<u8>) {
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (path, id) = target.split_once("?ID=").unwrap_or((target, json["ID"].as_str().unwrap_or_default()));
        let is_holder = self.lock.as_ref().is_some_and(|lock| lock["ID"] == id);
        let status = match (method, path, json["serial"].as_u64()) {
            ("GET", "/state", _) => {
                return self.versions.values().last().map_or((404, body), |last| (200, last.clone()));
            }
            ("POST", "/state/lock", _) if self.lock.is_none() => {
                self.lock = Some(json);
                200
            }
            ("DELETE", "/state/lock", _) if is_holder => {
                self.lock = None;
                200
            }
            ("POST", "/state", Some(serial)) if is_holder && !self.versions.contains_key(&serial) => {
                self.versions.insert(serial, body);
                200
            }
            ("DELETE", "/state", _) => {
                *self = Stored::default();
                200
            }
            ("POST", "/state", _) if is_holder => 422,
            ("POST" | "DELETE", ..) => return (409, serde_json::to_vec(&self.lock).unwrap()),
            _ => 404,
        };
        (status, Vec::new())
    }
}
