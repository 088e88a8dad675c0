//! A client that writes ten times a second through the output kubeconfig.

use std::thread::JoinHandle;

use tokio::time::MissedTickBehavior;

use crate::support::*;

const PERIOD: Duration = Duration::from_millis(100);
/// It has one write in flight, and gives that up after this long.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_GAP: Duration = Duration::from_secs(30);

struct Log {
    /// `None` stops the writer.
    connection: Option<(reqwest::Client, String)>,
    acknowledged: Vec<u64>,
    last: Instant,
    gap: Duration,
}

pub struct Writer {
    log: Arc<Mutex<Log>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(lab: &Lab) -> Writer {
        lab.kubectl(&["create", "namespace", "writes"]).ok();
        let log =
            Log { connection: Some(connect(lab)), acknowledged: Vec::new(), last: Instant::now(), gap: Duration::ZERO };
        let log = Arc::new(Mutex::new(log));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let writing = write(log.clone());
        Writer { log, thread: Some(std::thread::spawn(move || runtime.block_on(writing))) }
    }

    /// Takes up the kubeconfig as it is now.
    pub fn reload(&self, lab: &Lab) {
        let connection = connect(lab);
        self.log.lock().connection = Some(connection);
    }

    /// How many writes have been acknowledged.
    pub fn count(&self) -> usize {
        self.log.lock().acknowledged.len()
    }

    /// Of the writes so far, only the first `count` must last, as after a restore.
    pub fn give_up_after(&self, count: usize) {
        self.log.lock().acknowledged.truncate(count);
    }

    /// Runs a step, during which writes must never pause for long, and prints the longest pause.
    #[track_caller]
    pub fn during(&self, name: &str, step: impl FnOnce()) {
        self.log.lock().gap = Duration::ZERO;
        let start = Instant::now();
        step();
        let end = Instant::now();
        eventually("a write is acknowledged", || self.log.lock().last > end);
        let gap = self.log.lock().gap;
        eprintln!("{name}: took {:.0?}; the longest gap between writes was {gap:.1?}", end - start);
        assert!(gap < LONGEST_GAP, "{name}: no write was acknowledged for {gap:.1?}");
    }

    #[track_caller]
    pub fn assert_nothing_lost(&self, lab: &Lab) {
        let acknowledged = self.log.lock().acknowledged.clone();
        let listed = lab.kubectl(&["get", "--raw", "/api/v1/namespaces/writes/configmaps"]).ok().json();
        let stored: HashSet<_> =
            listed["items"].as_array().unwrap().iter().map(|item| &item["metadata"]["name"]).collect();
        let lost: Vec<_> =
            acknowledged.iter().filter(|number| !stored.contains(&json!(format!("w{number}")))).collect();
        eprintln!("{} writes were acknowledged", acknowledged.len());
        assert!(acknowledged.len() > 100 && lost.is_empty(), "of {} writes, lost {lost:?}", acknowledged.len());
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.log.lock().connection = None;
        self.thread.take().map(JoinHandle::join);
    }
}

fn connect(lab: &Lab) -> (reqwest::Client, String) {
    let _ = kprov_cluster::registry(); // It installs the TLS provider.
    let config = lab.kubectl(&["config", "view", "--raw", "-o", "json"]).ok().json();
    let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
    let pem = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap();
    let identity = [pem(&user["client-certificate-data"]), pem(&user["client-key-data"])].join(&b'\n');
    let client = reqwest::Client::builder()
        .no_proxy()
        .http1_only()
        .timeout(PATIENCE)
        .tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem(&cluster["certificate-authority-data"])).unwrap())
        .identity(reqwest::Identity::from_pem(&identity).unwrap());
    (client.build().unwrap(), format!("{}/api/v1/namespaces/writes/configmaps", cluster["server"].as_str().unwrap()))
}

async fn write(log: Arc<Mutex<Log>>) {
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for number in 0.. {
        ticks.tick().await;
        let Some((client, url)) = log.lock().connection.clone() else { return };
        let answer = client.post(url).json(&json!({ "metadata": { "name": format!("w{number}") } })).send().await;
        if let Ok(answer) = answer.and_then(reqwest::Response::error_for_status) {
            // Reading it to its end lets the connection be used again.
            let _ = answer.bytes().await;
            let mut log = log.lock();
            log.gap = log.gap.max(log.last.elapsed());
            log.last = Instant::now();
            log.acknowledged.push(number);
        }
    }
}
