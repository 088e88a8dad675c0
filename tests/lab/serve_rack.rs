//! A thousand machines network-boot from one `kprov serve` at the same moment.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::support::*;

const MACHINES: u16 = 1000;
/// Firmware sends a request this often, this far apart.
const TRIES: usize = 4;
const RETRY: Duration = Duration::from_secs(8);

fn mac(machine: u16) -> String {
    format!("52:54:00:00:{:02x}:{:02x}", machine >> 8, machine & 255)
}

fn content(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

fn ignition(machine: u16) -> String {
    json!({ "ignition": { "version": "3.3.0" }, "passwd": { "users": [{ "name": format!("n{machine}") }] } })
        .to_string()
}

/// A PXE client's DISCOVER (1) or REQUEST (3), whose transaction ID ends in the machine's number.
fn dhcp_request(machine: u16, kind: u8) -> Vec<u8> {
    let ([high, low], mut packet) = (machine.to_be_bytes(), vec![0; 236]);
    packet[..8].copy_from_slice(&[1, 1, 6, 0, 0, 0, high, low]);
    packet[28..34].copy_from_slice(&[0x52, 0x54, 0, 0, high, low]);
    [&packet[..], &[99, 130, 83, 99, 53, 1, kind, 60, 9], b"PXEClient", &[255]].concat()
}

/// Offers are broadcast, so one socket hears them for all.
async fn offers() -> usize {
    let socket = UdpSocket::bind("0.0.0.0:68").await.unwrap();
    let (mut offered, mut packet) = (HashSet::new(), [0; 1500]);
    for _ in 0..TRIES {
        for machine in 0..MACHINES {
            if !offered.contains(&machine) {
                socket.send_to(&dhcp_request(machine, 1), "127.0.0.1:67").await.unwrap();
            }
        }
        while offered.len() < MACHINES.into() && timeout(RETRY, socket.recv(&mut packet)).await.is_ok() {
            assert!(packet[108..].starts_with(b"undionly.kpxe\0"));
            offered.insert(u16::from_be_bytes([packet[6], packet[7]]));
        }
    }
    offered.len()
}

async fn ask(socket: &UdpSocket, request: &[u8], port: u16) -> (Vec<u8>, SocketAddr) {
    let mut packet = [0; 1500];
    for _ in 0..TRIES {
        socket.send_to(request, ("127.0.0.1", port)).await.unwrap();
        if let Ok(Ok((length, from))) = timeout(RETRY, socket.recv_from(&mut packet)).await {
            return (packet[..length].to_vec(), from);
        }
    }
    panic!("port {port} did not answer");
}

async fn firmware(machine: u16) -> Vec<u8> {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    assert!(ask(&socket, &dhcp_request(machine, 3), 4011).await.0[108..].starts_with(b"undionly.kpxe\0"));
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (_, server) = ask(&socket, b"\0\x01undionly.kpxe\0octet\0blksize\x001468\0", 69).await;
    socket.connect(server).await.unwrap();
    let (mut file, mut packet, mut block) = (Vec::new(), [0; 1500], 0u8);
    loop {
        socket.send(&[0, 4, 0, block]).await.unwrap();
        if !file.len().is_multiple_of(1468) {
            return file;
        }
        let length = socket.recv(&mut packet).await.unwrap();
        if packet[..4] == [0, 3, 0, block + 1] {
            file.extend(&packet[4..length]);
            block += 1;
        }
    }
}

async fn get(target: &str) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect("127.0.0.1:8080").await.unwrap(), Vec::new());
    stream.write_all(format!("GET /{target} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_end(&mut answer).await.unwrap();
    assert!(answer.starts_with(b"HTTP/1.0 200"), "{target}: {}", String::from_utf8_lossy(&answer));
    answer.split_off(answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4)
}

/// Runs one stage on all machines at once, and counts those that get the right answer.
async fn count<F: Future<Output = bool> + Send + 'static>(stage: impl Fn(u16) -> F) -> usize {
    let machines: JoinSet<_> = (0..MACHINES).map(stage).collect();
    let outcomes = timeout(Duration::from_secs(180), machines.join_all()).await.expect("every machine gets an answer");
    outcomes.into_iter().filter(|right| *right).count()
}

fn a_rack_boots(descriptors: &str) {
    let _isolation = isolate();
    sh(&format!("prlimit --pid {} --nofile=$(ulimit -Hn):", std::process::id())).ok();
    let (mirror, project) = (FlatcarMirror::start(), Project::new("").env("NO_PROXY", "*"));
    let project = project.through(&["prlimit", "--as=4294967296", descriptors]);
    let (ipxe, image): (&[u8], &[u8]) = (content(70_000).leak(), content(512 << 10).leak());
    project.write("tftp/undionly.kpxe", ipxe);
    fs::create_dir_all(mirror.path(RELEASE)).unwrap();
    for file in [KERNEL, INITRD, DISK] {
        fs::write(mirror.path(&format!("{RELEASE}/{file}")), image).unwrap();
    }
    mirror.publish(RELEASE);
    for machine in 0..MACHINES {
        let (id, url) = (format!("n{machine}"), "https://stable.release.flatcar-linux.net/amd64-usr/4230.2.3");
        let boot = json!({ "kernel": format!("{url}/{KERNEL}"), "initrd": [format!("{url}/{INITRD}")], "args": [id] });
        let profile = json!({ "id": id, "boot": boot, "ignition_id": format!("{id}.ign") });
        let group = json!({ "id": id, "profile": id, "selector": { "mac": mac(machine) } });
        project.write(&format!("data/groups/{id}.json"), group.to_string());
        project.write(&format!("data/profiles/{id}.json"), profile.to_string());
        project.write(&format!("data/ignition/{id}.ign"), ignition(machine));
    }
    let flags = ["-address", "127.0.0.1:8080", "-tftp-dir", "tftp", "-proxy-dhcp", "lo"];
    let server = mirror.boot_server(&project, &flags);
    eventually("the images are there", || server.process.printed().contains("is verified and cached"));

    let script = |machine| async move {
        let kernel = format!("kernel flatcar/{RELEASE}/{KERNEL} n{machine}\n");
        get("boot.ipxe").await.starts_with(b"#!ipxe")
            && String::from_utf8(get(&format!("ipxe?mac={}", mac(machine))).await).unwrap().contains(&kernel)
    };
    let download = |file| move |_| async move { get(&format!("flatcar/{RELEASE}/{file}")).await == image };
    let config =
        |machine| async move { get(&format!("ignition?mac={}", mac(machine))).await == ignition(machine).as_bytes() };
    let report =
        |machine| async move { get(&format!("last-fetch?mac={}", mac(machine))).await.starts_with(b"/ignition ") };
    let served = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        [
            offers().await,
            count(|machine| async move { firmware(machine).await == ipxe }).await,
            count(script).await,
            count(download(KERNEL)).await,
            count(download(INITRD)).await,
            count(config).await,
            count(download(DISK)).await,
            count(report).await,
        ]
    });
    assert_eq!(served, [usize::from(MACHINES); 8]);
    let peak = server.figure("status", "VmHWM") >> 10;
    println!("the server's memory peaked at {peak} MiB");
    assert!(peak < 400, "{peak} MiB");
    assert!(!server.process.printed().contains("Too many open files"));
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_thousand_machines_boot_under_the_usual_limit_on_descriptors() {
    a_rack_boots("--nofile=1024:");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_thousand_machines_boot_when_that_limit_cannot_be_raised() {
    a_rack_boots("--nofile=1024:1024");
}
