//! A network's BIND and HAProxy. They run from the node image, in the host's network namespace.

use std::fs;
use std::net::{IpAddr, TcpStream};

use kprov_contract::prelude::*;

use super::container::{self, Container};
use super::{Image, Network, system};

/// Starts BIND, unless it is running as it should. Its zone survives restarts.
pub fn ensure_dns(network: &Network) -> Result<()> {
    let (gateway, domain, key) = (network.gateway(), &network.domain, &network.tsig);
    let dns = network.dns();
    system::make_dir(&dns.dir)?;
    if !dns.dir.join("zone").exists() {
        // A missing name is remembered for one second, since records come late.
        let zone = "$TTL 5\n@ SOA localhost. root.localhost. 1 3600 600 86400 1\n@ NS localhost.\n";
        system::write(&dns.dir.join("zone"), zone)?;
    }
    let secret = format!("key \"{}\" {{ algorithm {}; secret \"{}\"; }};\n", key.name, key.algorithm, key.secret);
    system::write(&dns.dir.join("key"), &secret)?;

    let recursion = if network.nat {
        let forwarders: String = host_resolvers().iter().map(|address| format!("{address}; ")).collect();
        format!("allow-recursion {{ {}; }}; forward only; forwarders {{ {forwarders}}};", network.cidr)
    } else {
        "recursion no;".into()
    };
    let config = format!(
        r#"include "/mnt/key";
controls {{ }};
options {{
    directory "/mnt";
    pid-file none;
    session-keyfile none;
    listen-on {{ {gateway}; }};
    listen-on-v6 {{ none; }};
    notify no;
    dnssec-validation no;
    max-cache-size 16m;
    {recursion}
}};
zone "{domain}" {{
    type primary;
    file "zone";
    check-names ignore;
    allow-update {{ key "{0}"; }};
    allow-transfer {{ key "{0}"; }};
}};
"#,
        key.name
    );
    ensure(&dns, &["named", "-g", "-n", "1", "-c", "/mnt/daemon.conf"], &config)?;
    dns.wait_until("the lab's DNS server", || {
        let question = ["+short", "+norecurse", "+tries=1", &format!("@{gateway}"), "-t", "SOA", "-q", domain];
        system::run(dns.exec("dig").args(question)).is_ok_and(|answer| answer.starts_with("localhost."))
    })
}

/// Starts HAProxy, unless it is running as it should.
pub fn ensure_proxy(network: &Network) -> Result<()> {
    let (gateway, name, port) = (network.gateway(), &network.api_name, network.api_port);
    let config = format!(
        "global
    maxconn 2000
    nbthread 1
    no strict-limits

resolvers lab
    nameserver bind {gateway}:53
    accepted_payload_size 4096
    timeout resolve 500ms
    hold valid 500ms
    hold nx 1s
    # While BIND is down, the servers that it last named stay.
    hold timeout 24d
    hold refused 24d
    hold other 24d

listen api
    bind {gateway}:{port}
    mode tcp
    balance roundrobin
    retries 5
    option redispatch 1
    timeout connect 2s
    timeout check 5s
    timeout client 4h
    timeout server 4h
    option httpchk GET /readyz
    # A server that admits no anonymous request can't say more than that it is up.
    http-check expect status 200,401,403
    default-server check check-ssl verify none inter 2s fastinter 500ms downinter 500ms rise 1 fall 3
    server-template controller 16 {name}.:{port} resolvers lab resolve-prefer ipv4 init-addr none on-marked-down shutdown-sessions
"
    );
    let proxy = network.proxy();
    system::make_dir(&proxy.dir)?;
    ensure(&proxy, &["haproxy", "-db", "-f", "/mnt/daemon.conf"], &config)?;
    // Another program may answer on the port, in which case HAProxy is about to stop.
    let own_socket = format!(" {:08X}:{port:04X} ", u32::from_ne_bytes(gateway.octets()));
    proxy.wait_until("the lab's load balancer", || {
        fs::read_to_string("/proc/thread-self/net/tcp").is_ok_and(|sockets| {
            sockets.contains(&format!(":{own_socket}00000000:0000 0A"))
                && TcpStream::connect_timeout(&(gateway, port).into(), Duration::from_secs(1)).is_ok()
        })
    })
}

fn ensure(daemon: &Container, arguments: &[&str], config: &str) -> Result<()> {
    let file = daemon.dir.join("daemon.conf");
    if daemon.pid()?.is_some() && fs::read_to_string(&file).is_ok_and(|current| current == config) {
        return Ok(());
    }
    let mut spec = daemon.spec(&Image::find()?.root, arguments, &["CAP_NET_BIND_SERVICE".into()]);
    spec["root"]["readonly"] = true.into();
    container::extend(&mut spec["mounts"], [container::bind(&daemon.dir, "/mnt")]);
    daemon.remove()?;
    system::write(&file, config)?;
    daemon.create(&spec, "")?;
    daemon.start()
}

fn host_resolvers() -> Vec<IpAddr> {
    let text = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let listed = text.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    let resolvers: Vec<_> = listed.filter_map(|address| address.parse().ok()).collect();
    if resolvers.is_empty() { vec![[127, 0, 0, 1].into()] } else { resolvers }
}
