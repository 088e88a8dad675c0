//! `kprov serve` and the provider, on a data directory that changes, is damaged or is large.

use crate::support::*;

const NODE: &str = "/ipxe?mac=52:54:00:00:00:01";
const FILE: &str = "data/groups/node.json";

fn group(profile: &str) -> String {
    json!({ "id": "node", "profile": profile, "selector": { "mac": "52:54:00:00:00:01" } }).to_string()
}

/// One machine has the profile `a`, and all others `wipe`. Each profile's kernel is its name.
fn with_catch_all() -> Project {
    let project = Project::new("");
    project.write("data/groups/default.json", json!({ "id": "default", "profile": "wipe" }).to_string());
    project.write(FILE, group("a"));
    for id in ["wipe", "a", "b"] {
        project.write(&format!("data/profiles/{id}.json"), json!({ "id": id, "boot": { "kernel": id } }).to_string());
    }
    project
}

/// The kernel that the machine gets, or else the status.
fn boots(server: &BootServer) -> String {
    let answer = server.get(NODE);
    let kernel = answer.body.lines().find_map(|line| line.strip_prefix("kernel "));
    kernel.map_or_else(|| answer.status.to_string(), str::to_owned)
}

fn in_data(project: &Project, script: &str) {
    sh(&format!("cd '{}'; {script}", project.path("data").display())).ok();
}

#[test]
fn what_cannot_be_read_fails_the_request_until_it_is_mended() {
    let project = with_catch_all();
    in_data(&project, "cp -r . ../good");
    let mut server = BootServer::start(&project, &[]);
    for (damage, logged) in [
        (": >groups/node.json", "groups/node.json: its JSON is damaged: EOF while parsing a value"),
        ("truncate -s 30 groups/node.json", "groups/node.json: its JSON is damaged: EOF while parsing a string"),
        ("echo {} >groups/node.json", "it has no \"profile\" and no \"selector\""),
        ("sed -i s/selector/selectors/ groups/node.json", "unknown field \"selectors\""),
        ("sed -i s/00:01/0/ groups/node.json", "is not a MAC address"),
        ("ln -sf gone groups/node.json", "groups/node.json leads nowhere"),
        ("ln -sf ../../good/groups/node.json groups/node.json", "outside the directory"),
        ("rm groups/node.json; mkfifo groups/node.json", "it is not a regular file"),
        ("mv groups/node.json \"$(printf 'groups/\\377.json')\"", "is not UTF-8; rename it"),
        ("rm -r groups; touch groups", "groups: Not a directory"),
        ("rm -r groups; ln -s unmounted groups", "groups leads nowhere"),
        ("echo { >profiles/a.json", "profiles/a.json: its JSON is damaged"),
    ] {
        assert_eq!(boots(&server), "a", "before {damage}");
        in_data(&project, damage);
        assert_eq!([boots(&server), boots(&server)], ["503"; 2], "{damage}");
        server.process.wait_until_it_says(logged);
        assert_eq!(boots(&BootServer::start(&project, &[])), "503", "on starting after {damage}");
        in_data(&project, "rm -r groups profiles; cp -r ../good/groups ../good/profiles .");
    }
    in_data(&project, "cd groups; ln -s editor@host .#node.json; echo { | tee node.json~ .node.json.swp README");
    project.edit("data/groups/default.json", "{", "\u{feff}{\"comment\": \"all others\",\r\n");
    assert_eq!(boots(&server), "a");
}

#[test]
fn what_the_server_may_not_read_fails_the_request() {
    let is_root = sh("id -u").ok().stdout.trim() == "0";
    let unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
    let project = with_catch_all().through(if is_root { &unprivileged } else { &[] });
    let server = BootServer::start(&project, &[]);
    for path in ["groups/node.json", "groups", "profiles/a.json", "profiles", "."] {
        for (mode, kernel) in [("000", "503"), ("755", "a")] {
            sh(&format!("chmod {mode} '{}'", project.path(format!("data/{path}").trim_end_matches('.')).display()))
                .ok();
            assert_eq!(boots(&server), kernel, "{path} with mode {mode}");
        }
    }
}

#[test]
fn a_server_without_descriptors_fails_the_request_and_recovers() {
    let project = with_catch_all();
    project.write("data/assets/kernel", "kernel");
    let mut server = BootServer::start(&project, &["-rpc-address", "127.0.0.1:0"]);
    let mut machine = server.connect();
    assert!(machine.get(NODE).body.contains("kernel a"));

    let limit = |soft| sh(&format!("prlimit --pid {} --nofile={soft}:", server.process.id())).ok();
    limit(0);
    project.write(FILE, group("b"));
    for target in [NODE, "/ignition?mac=52:54:00:00:00:01", "/metadata", "/assets/kernel"] {
        assert_eq!(machine.get(target).status, 503, "{target}");
    }
    let (mut late, _apply) = (server.connect(), TcpStream::connect(server.address_of("gRPC")).unwrap());
    eventually("accepting fails", || server.process.printed().contains("cannot accept a connection"));
    limit(1024);
    assert!(late.get(NODE).body.contains("kernel b"));
    server.process.wait_until_it_says("Too many open files");
}

#[test]
fn the_very_next_request_sees_each_kind_of_change() {
    let project = with_catch_all();
    let server = BootServer::start(&project, &[]);
    let edit_through = |name: &str| {
        for profile in ["b", "a"].repeat(20) {
            project.write(name, group(profile));
            assert_eq!(boots(&server), profile, "through {name}");
        }
    };
    edit_through(FILE);
    fs::hard_link(project.path(FILE), project.path("other-name")).unwrap();
    assert_eq!(boots(&server), "a");
    edit_through("other-name");

    project.write("a", group("a"));
    project.write("b", group("b"));
    for (change, kernel) in [
        ("cp ../b new; touch -r groups/node.json new; mv new groups/node.json", "b"),
        ("mv groups/node.json groups/renamed.json", "b"),
        ("mv groups/renamed.json groups/renamed.off", "wipe"),
        ("cp -r groups next; cp ../a next/node.json; mv groups old; mv next groups", "a"),
        ("rm -r groups", "404"),
        ("mkdir groups; cp ../b groups/node.json", "b"),
        ("mv groups first; ln -s first groups", "b"),
        ("ln -sfn old groups", "wipe"),
        // As Kubernetes mounts a ConfigMap.
        ("cd groups; mkdir ..1 ..2; cp ../../a ..1/n; cp ../../b ..2/n; ln -s ..1 ..data; ln -s ..data/n n.json", "a"),
        ("ln -sfn ..2 groups/..data", "b"),
        ("sed -i 's/\"kernel\":\"b\"/\"kernel\":\"c\"/' profiles/b.json", "c"),
        ("cd ..; cp -a data copy; cp a copy/old/..2/n; mv data aside; mv copy data", "a"),
    ] {
        in_data(&project, change);
        assert_eq!(boots(&server), kernel, "{change}");
    }

    // More changes than the kernel will queue.
    let most: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    for _ in 0..most.min(100_000) / 2 {
        symlink("x", project.path("data/groups/noise")).unwrap();
        project.remove("data/groups/noise");
    }
    project.write("data/groups/z.json", group("b").replace("node", "z"));
    assert_eq!(boots(&server), "c");
}

#[test]
fn a_group_that_is_being_rewritten_never_gives_way_to_the_catch_all() {
    let project = with_catch_all();
    let server = BootServer::start(&project, &[]);
    std::thread::scope(|threads| {
        let machine = threads.spawn(|| (0..500).map(|_| boots(&server)).collect::<Vec<_>>());
        while !machine.is_finished() {
            project.write(FILE, group("a"));
            project.write("data/groups/.new", group("b"));
            fs::rename(project.path("data/groups/.new"), project.path(FILE)).unwrap();
            std::thread::sleep(Duration::from_micros(200));
        }
        let seen = machine.join().unwrap();
        assert!(seen.iter().all(|kernel| ["a", "b", "503"].contains(&&**kernel)), "{seen:?}");
    });
}

#[test]
fn a_request_reads_no_more_in_a_large_fleet_than_in_a_small_one() {
    let reads = |machines: usize| {
        let project = with_catch_all();
        for n in 0..machines {
            let group = json!({ "id": format!("n{n}"), "profile": "b", "selector": { "serial": n.to_string() } });
            project.write(&format!("data/groups/n{n}.json"), group.to_string());
            project.write(&format!("data/profiles/n{n}.json"), json!({ "id": format!("n{n}") }).to_string());
        }
        let server = BootServer::start(&project, &[]);
        let unnamed = "/flatcar/stable/amd64-usr/1.2.3/version.txt";
        assert_eq!(server.get(unnamed).status, 404);
        let before = server.figure("io", "syscr");
        for profile in ["b", "a"].repeat(25) {
            project.write(FILE, group(profile));
            assert_eq!((boots(&server), server.get(unnamed).status), (profile.into(), 404));
        }
        server.figure("io", "syscr") - before
    };
    let (small, large) = (reads(10), reads(1000));
    assert!(small > 0 && large < 2 * small, "{small} reads with 10 machines, and {large} with 1,000");
}

#[test]
fn a_mac_under_another_key_is_logged() {
    let project = with_catch_all();
    let mut server = BootServer::start(&project, &[]);
    for key in ["MAC", "mac_address"] {
        project.write(FILE, group("a").replace("mac", key));
        assert_eq!(boots(&server), "wipe");
        server.process.wait_until_it_says(&format!("group node selects by \"{key}\", but machines send \"mac\""));
    }
}
