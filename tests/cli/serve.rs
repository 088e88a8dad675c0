//! `kprov serve`, on a directory written by hand.

use crate::support::*;

fn directory() -> Project {
    let project = Project::new("");
    let metadata = json!({ "site": { "name": "Zürich" }, "disks": ["a", "b"], "count": 2 });
    for (id, profile, selector) in [
        ("any", "raw", json!({})),
        ("node", "templated", json!({ "mac": "52:54:00:AA:00:01" })),
        ("lost", "missing", json!({ "os": "lost" })),
        ("broken", "broken", json!({ "os": "broken" })),
        ("escape", "escape", json!({ "os": "escape" })),
    ] {
        let group = json!({ "id": id, "profile": profile, "selector": selector, "metadata": metadata });
        project.write(&format!("data/groups/{id}.json"), group.to_string());
    }
    let configs =
        [("raw", "raw.ign"), ("templated", "node.yaml"), ("broken", "broken.ign"), ("escape", "../../secret")];
    for (id, config) in configs {
        let profile =
            json!({ "id": id, "ignition_id": config, "generic_id": config, "boot": { "kernel": id, "initrd": ["i"] } });
        project.write(&format!("data/profiles/{id}.json"), profile.to_string());
    }
    project.write("data/ignition/raw.ign", r#"{"ignition":{"version":"3.3.0"}}"#);
    project.write("data/ignition/broken.ign", r#"{"ignition":{"version":"2.3.0"}}"#);
    project
        .write("data/ignition/node.yaml", "variant: fcos\nversion: 1.4.0\npasswd: { users: [{ name: n{{.count}} }] }");
    let text = "é {{.site.name}} {{range .disks}}{{.}}{{end}} {{.request.query.x}}{{index . `absent`}}";
    project.write("data/generic/node.yaml", text);
    project.write("data/assets/os/image file", "0123456789");
    project.write("data/assets/.hidden", "private");
    project.write("secret", "private");
    symlink(project.path("secret"), project.path("data/assets/link")).unwrap();
    project
}

#[test]
fn answers_each_machine_from_its_group() {
    let project = directory();
    let mut server = BootServer::start(&project, &[]);
    let node = "mac=52-54-00-aa-00-01&mac=52-54-00-aa-00-02";
    assert_eq!(server.fetch("/"), "matchbox\n");
    assert!(server.fetch("/boot.ipxe").starts_with("#!ipxe\nchain ipxe?uuid=${uuid}&mac=${mac:hexhyp}"));
    assert_eq!(server.fetch("/ipxe?mac=unreadable"), "#!ipxe\nkernel raw\ninitrd i\nboot\n");
    assert!(server.fetch(&format!("/grub?{node}")).contains("linuxefi \"templated\"\ninitrdefi \"i\"\n"));
    assert_eq!(server.fetch("/ignition"), project.read("data/ignition/raw.ign"));
    assert!(server.fetch(&format!("/ignition?{node}")).contains(r#""users":[{"name":"n2"}]"#));
    assert_eq!(server.fetch(&format!("/generic?{node}&x=a%20b")), "é Zürich ab a b");
    let metadata = server.fetch(&format!("/metadata?{node}&x=a%0AFORGED=1"));
    for line in ["COUNT=2", "MAC=52:54:00:aa:00:01", "SITE_NAME=Zürich", "REQUEST_QUERY_MAC=52:54:00:aa:00:01"] {
        assert!(metadata.lines().any(|found| found == line), "{metadata}");
    }
    assert!(!metadata.contains("\nFORGED"));
    for target in [&format!("/generic?{node}"), "/ipxe?os=lost", "/ignition?os=broken", "/nothing"] {
        assert_eq!(server.get(target).status, 404, "{target}");
    }
    server.process.wait_until_it_says("127.0.0.1 52:54:00:aa:00:01 GET /ignition 200 group node, profile templated");
    server.process.wait_until_it_says("invalid Ignition config: ignition.version");
}

#[test]
fn serves_ranges_of_assets() {
    let project = directory();
    let server = BootServer::start(&project, &[]);
    for (range, status, body, header) in [
        ("2-4", 206, "234", "content-range: bytes 2-4/10"),
        ("7-", 206, "789", "content-length: 3"),
        ("-2", 206, "89", "bytes 8-9/10"),
        ("8-18446744073709551615", 206, "89", "bytes 8-9/10"),
        ("10-", 416, "", "bytes */10"),
        ("x", 200, "0123456789", "accept-ranges: bytes"),
    ] {
        let answer = server.request(&format!("GET /assets/os/image%20file HTTP/1.0\r\nRange: bytes={range}\r\n\r\n"));
        assert_eq!((answer.status, answer.body.as_str()), (status, body), "{range}");
        assert!(answer.head.contains(header), "{}", answer.head);
    }
    let head = server.request("HEAD /assets/os/image%20file HTTP/1.0\r\n\r\n");
    assert!(head.head.contains("content-length: 10") && head.body.is_empty());
}

#[test]
fn serves_nothing_outside_its_directories_and_survives_nonsense() {
    let project = directory();
    let server = BootServer::start(&project, &["-rpc-address", "127.0.0.1:0"]);
    let absolute = format!("/assets/{}", project.path("secret").display());
    let assets = ["../../secret", "%2e%2e/tls/ca.key", "..%2ftls%2fca.key", "link", ".hidden", "os", "", "%00", "%ff"];
    let configs = ["/generic?os=escape".into(), "/ignition?os=escape".into(), "/tls/ca.key".into(), absolute];
    for target in assets.map(|asset| format!("/assets/{asset}")).into_iter().chain(configs) {
        assert_eq!(server.get(&target).status, 404, "{target}");
    }
    let long = format!("GET /{} HTTP/1.0\r\n\r\n", "a".repeat(100_000));
    for nonsense in ["\0\0\0\r\n\r\n", "GET\r\n\r\n", "PUT /assets/new HTTP/1.0\r\n\r\n", "GET / HTTP/9\r\n\r\n", &long]
    {
        assert_ne!(server.request(nonsense).status, 200);
    }
    assert_eq!(server.fetch("/"), "matchbox\n");

    let exposed = ["serve", "-data-dir", "data", "-address", "127.0.0.1:0", "-assets-dir", "data"];
    project.run(&exposed).fails().says("holds the TLS keys");
}

/// Reads a file as PXE firmware does, acknowledging each block twice. An error is the server's code.
fn tftp(server: &str, request: &[u8], block_size: usize) -> Result<Vec<u8>, u8> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.send_to(request, server).unwrap();
    let (mut file, mut packet, mut next) = (Vec::new(), [0; 2048], 1u16);
    loop {
        let (length, from) = socket.recv_from(&mut packet).unwrap();
        let block = match packet[1] {
            3 => [packet[2], packet[3]],
            6 => [0, 0],
            _ => return Err(packet[3]),
        };
        for _ in 0..2 {
            socket.send_to(&[[0, 4], block].concat(), from).unwrap();
        }
        if block == next.to_be_bytes() {
            next += 1;
            file.extend(&packet[4..length]);
            if length - 4 < block_size {
                return Ok(file);
            }
        }
    }
}

#[test]
fn tftp_is_read_only_and_confined() {
    let project = directory();
    let content: Vec<u8> = (0..=255).cycle().take(2048).collect();
    project.write("data/assets/ipxe.efi", &content);
    let server = BootServer::start(&project, &["-tftp-dir", "data/assets", "-tftp-address", "127.0.0.1:0"]);
    let address = server.address_of("TFTP");
    for nonsense in [&b""[..], b"\0", b"\0\x01", b"\0\x01\0", b"\0\x01\xff\0octet\0blksize\0", b"\0\x09a\0"] {
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(nonsense, &address).unwrap();
    }
    assert_eq!(tftp(&address, b"\0\x01/ipxe.efi\0octet\0", 512).unwrap(), content);
    assert_eq!(tftp(&address, b"\0\x01ipxe.efi\0OCTET\0tsize\x000\0blksize\x009000\0", 1468).unwrap(), content);
    assert_eq!(tftp(&address, b"\0\x01../../secret\0octet\0", 512), Err(1));
    assert_eq!(tftp(&address, b"\0\x01link\0octet\0", 512), Err(1));
    assert_eq!(tftp(&address, b"\0\x02ipxe.efi\0octet\0", 512), Err(2));
}
