//! `kprov serve` with peers that are idle, slow or many, under a hard limit on descriptors.

use crate::support::*;

/// It leaves room for 120 connections.
fn cramped() -> Project {
    let project = Project::new("").through(&["prlimit", "--nofile=256:256"]);
    project.write("data/assets/image", vec![7; 16 << 20]);
    project
}

#[test]
fn idle_connections_give_way_to_machines_and_to_an_apply() {
    let project = cramped();
    let server = BootServer::start(&project, &["-rpc-address", "127.0.0.1:0"]);
    let (http, grpc) = (&server.http, &server.address_of("gRPC"));
    project.write("main.tf", server.provider_block() + r#"resource "matchbox_profile" "p" { name = "p" }"#);
    let kinds: [(_, &[u8]); 5] = [
        (http, b""),
        (http, b"GET /ipxe HTTP/1.1\r\n"),
        (http, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        (grpc, b""),
        (grpc, b"\x16\x03\x01\x02"),
    ];
    let open = |(address, sent): &(&String, &[u8])| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(sent).unwrap();
        stream
    };
    let idle: Vec<_> = kinds.iter().cycle().take(300).map(open).collect();
    assert_eq!(server.connect().get("/").status, 200);
    project.apply();

    // Those that are in nobody's way go too, in time.
    for mut stream in idle {
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    let log = server.process.printed();
    assert!(log.contains("all 120 connections are in use") && !log.contains("Too many open files"), "{log}");
}

#[test]
fn downloads_that_nobody_reads_give_way_and_one_that_is_read_slowly_does_not() {
    let project = cramped();
    let mut server = BootServer::start(&project, &[]);
    let request = b"GET /assets/image HTTP/1.0\r\n\r\n";
    let start = |_| {
        let mut stream = TcpStream::connect(&server.http).unwrap();
        stream.write_all(request).unwrap();
        stream
    };
    let mut downloads: Vec<_> = (0..150).map(start).collect();
    let mut received = Vec::new();
    std::thread::scope(|threads| {
        let machine = threads.spawn(|| server.connect().get("/boot.ipxe").status);
        while !machine.is_finished() {
            (&downloads[100]).take(64 << 10).read_to_end(&mut received).unwrap();
            std::thread::sleep(Duration::from_millis(200));
        }
        assert_eq!(machine.join().unwrap(), 200);
    });
    downloads[100].read_to_end(&mut received).unwrap();
    assert!(received.ends_with(&vec![7; 16 << 20]));
    server.process.wait_until_it_says("127.0.0.1 stopped reading, and was disconnected");
    let peak = server.figure("status", "VmHWM");
    assert!(peak < 200 << 10, "{peak} KiB");
}

#[test]
fn large_configs_that_wait_to_be_read_take_bounded_memory_and_delay_no_other() {
    let project = Project::new("").with("tmp/.keep", "");
    let tmp = project.path("tmp");
    let project = project.env("TMPDIR", tmp.to_str().unwrap());
    for (name, size) in [("large", 4 << 20), ("small", 10)] {
        let group = json!({ "id": name, "profile": name, "selector": { "os": name } });
        project.write(&format!("data/groups/{name}.json"), group.to_string());
        project.write(&format!("data/profiles/{name}.json"), json!({ "id": name, "generic_id": name }).to_string());
        project.write(&format!("data/generic/{name}"), "x".repeat(size) + "{{.request.query.n}}");
    }
    let mut server = BootServer::start(&project, &[]);
    let start = |n| {
        let mut stream = TcpStream::connect(&server.http).unwrap();
        write!(stream, "GET /generic?os=large&n={n} HTTP/1.0\r\n\r\n").unwrap();
        stream
    };
    let machines: Vec<_> = (0..150).map(start).collect();
    server.process.wait_until("all are answered", |log| log.matches("group large").count() == 150);
    assert_eq!(server.fetch("/generic?os=small&n=!"), "xxxxxxxxxx!");
    assert!(server.fetch("/generic?os=large&n=!") == "x".repeat(4 << 20) + "!");
    std::thread::scope(|threads| {
        for mut machine in machines {
            threads.spawn(move || assert!(std::io::copy(&mut machine, &mut std::io::sink()).unwrap() > 4 << 20));
        }
    });
    let peak = server.figure("status", "VmHWM");
    assert!(peak < 500 << 10, "{peak} KiB");
    eventually("the temporary files go", || tmp.read_dir().unwrap().count() == 1);
}

#[test]
fn tftp_answers_at_once_while_hundreds_of_clients_are_silent() {
    let project = cramped();
    let server = BootServer::start(&project, &["-tftp-dir", "data/assets", "-tftp-address", "127.0.0.1:0"]);
    let address = server.address_of("TFTP");
    let ask_once = |_| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.send_to(b"\0\x01image\0octet\0", &address).unwrap();
        let mut packet = [0; 5];
        socket.recv(&mut packet).unwrap();
        assert_eq!(packet, [0, 3, 0, 1, 7]);
        socket
    };
    let _silent: Vec<_> = (0..400).map(ask_once).collect();
    assert_eq!(server.fetch("/"), "matchbox\n");
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up_and_says_what_it_lost() {
    let project = Project::new("");
    let mut server =
        Process(project.command(&["serve", "-data-dir", "data", "-address", "127.0.0.1:0"]).spawn().unwrap());
    let mut log = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = log.next().unwrap();
    let mut machine = Client::connect(first.split_once("HTTP on ").unwrap().1.split_once(';').unwrap().0);
    const REQUESTS: usize = 12_000;
    let target = format!("/{}", "x".repeat(900));
    for _ in 0..REQUESTS {
        assert_eq!(machine.get(&target).status, 404);
    }

    let (mut logged, mut lost) = (0, 0);
    while logged + lost < REQUESTS {
        let line = log.next().unwrap();
        let gap = line.split_once(" lines were left out").map(|(start, _)| start.split(' ').nth(1).unwrap());
        lost += gap.map_or(0, |count| count.parse().unwrap());
        logged += usize::from(line.contains(&target));
    }
    assert!(lost > 0 && logged >= 10_000 && logged + lost == REQUESTS, "{logged} logged, {lost} lost");
}
