//! The dns provider against BIND, checked with dig and disturbed with nsupdate.

use crate::support::*;

const SECRET: &str = "a3Byb3YgdGVzdHMgdXNlIHRoaXMgVFNJRyBzZWNyZXQu";
const ZONE: &str = "$TTL 60\n@ SOA ns root 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\n*.wild A 10.9.9.9\n";

struct Bind {
    named: Process,
    project: Project,
    _net: Isolation,
}

impl Bind {
    fn with(records: &str) -> Bind {
        let net = isolate();
        let project = Project::new(records).with("k.zone", ZONE);
        project.write(
            "zone.tf",
            format!("resource \"dns_zone\" \"z\" {{\nname = \"K.test.\"\nserver = \"127.0.0.1\"\ntsig = {{ name = \"kprov\", secret = \"{SECRET}\" }}\n}}\n"),
        );
        let text = format!(
            r#"key kprov {{ algorithm hmac-sha256; secret "{SECRET}"; }};
                options {{ directory "."; pid-file none; session-keyfile none; recursion no; dnssec-validation no; notify no; }};
                controls {{ }};
                zone "k.test" {{ type primary; file "k.zone"; allow-update {{ key kprov; }}; allow-transfer {{ any; }}; }};"#
        );
        project.write("named.conf", text);
        let mut named = Command::new("named");
        let named =
            named.args(["-g", "-n1", "-c", "named.conf"]).current_dir(project.dir()).stderr(Stdio::null()).spawn();
        let bind = Bind { named: Process(named.expect("BIND is installed; run tests/run")), project, _net: net };
        eventually("BIND serves the zone", || sh("dig +short @127.0.0.1 +tcp ns.k.test").stdout.trim() == "127.0.0.1");
        bind
    }

    fn update(&self, commands: &str) {
        sh(&format!("printf 'server 127.0.0.1\\n{commands}\\nsend\\n' | nsupdate -v -y hmac-sha256:kprov:{SECRET}"))
            .ok();
    }

    /// The zone's records, less those that it started with.
    fn records(&self) -> Vec<String> {
        let listing = sh("dig @127.0.0.1 +noall +answer k.test AXFR").ok().stdout;
        let lines =
            listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").replace(".k.test. ", " "));
        let mut lines: Vec<_> =
            lines.filter(|line| !["k.test. ", "ns ", "*.wild "].iter().any(|own| line.starts_with(own))).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    fn assert_repaired(&self, change: &str, report: &str) {
        let before = self.records();
        self.update(change);
        let disturbed = self.records();
        self.project.drifts().says(report);
        assert_eq!(self.records(), disturbed);
        self.project.apply();
        assert_eq!(self.records(), before);
        self.project.run(&["drift"]).ok();
    }
}

fn record(label: &str, name: &str, kind: &str, value: &str, more: &str) -> String {
    format!(
        "resource \"dns_record\" \"{label}\" {{\nzone = dns_zone.z.id\nname = \"{name}\"\ntype = \"{kind}\"\nvalue = {value}\n{more}\n}}\n"
    )
}

#[test]
#[ignore = "needs root and BIND; run tests/run"]
fn records_of_every_type_are_written_in_one_form_and_removed() {
    let records = [
        record("a", "CP1", "A", r#""10.0.0.1""#, "ttl = 5"),
        record("aaaa", "cp1.k.test", "AAAA", r#""FD00:0::1""#, ""),
        record("cname", "www.k.test.", "CNAME", r#""CP1.k.test""#, ""),
        record("ptr", "p", "PTR", r#""cp1.k.test.""#, ""),
        record("srv", "_etcd._tcp", "SRV", r#""0 0 2380 Cp1.k.test""#, ""),
        record("txt", "t", "TXT", r#""say \"hi\"; é""#, ""),
        record("wild", "a.wild", "A", r#""10.9.9.9""#, ""),
    ]
    .concat();
    let bind = Bind::with(&records);
    bind.project.apply().never_says(SECRET);
    let expected = [
        "_etcd._tcp 300 IN SRV 0 0 2380 cp1.k.test.",
        "a.wild 300 IN A 10.9.9.9",
        "cp1 300 IN AAAA fd00::1",
        "cp1 5 IN A 10.0.0.1",
        "p 300 IN PTR cp1.k.test.",
        r#"t 300 IN TXT "say \"hi\"; \195\169""#,
        "www 300 IN CNAME cp1.k.test.",
    ];
    assert_eq!(bind.records(), expected);
    bind.project.assert_no_changes();
    // The wildcard goes on answering for the name.
    bind.assert_repaired("del a.wild.k.test A", "dns_record.wild");

    bind.project.change("\"CP1.k.test\"", "\"elsewhere.test\"");
    let text = record("many", "n${count.index % 100}", "A", r#"cidrhost("10.1.0.0/16", count.index)"#, "count = 300");
    bind.project.write("many.tf", text);
    bind.project.apply();
    assert_eq!(bind.records().len(), 307);
    assert_eq!(bind.records().pop().unwrap(), "www 300 IN CNAME elsewhere.test.");
    bind.project.assert_no_changes();
    bind.project.destroy();
    assert_eq!(bind.records(), [""; 0]);
}

#[test]
#[ignore = "needs root and BIND; run tests/run"]
fn drift_is_found_and_foreign_values_go_only_when_asked() {
    let records = [
        record("one", "cp1", "A", r#""10.0.0.1""#, "exclusive = true"),
        record("api", "api", "A", r#""10.0.1.${count.index}""#, "count = 3"),
    ]
    .concat();
    let bind = Bind::with(&records);
    bind.project.apply();
    bind.assert_repaired("del api.k.test A 10.0.1.1", "dns_record.api[1]");
    bind.assert_repaired("add api.k.test 9 A 10.0.1.1", "ttl");
    bind.assert_repaired("del cp1.k.test A\nadd cp1.k.test 300 A 10.6.6.6", "10.6.6.6");
    bind.assert_repaired("add cp1.k.test 300 A 10.7.7.7", "10.7.7.7");

    bind.update("add api.k.test 300 A 10.8.8.8");
    bind.project.apply().says("values that no record owns").says("10.8.8.8");
    assert!(bind.records().contains(&"api 300 IN A 10.8.8.8".into()));
    bind.project.change("count = 3", "count = 3\nprune = true");
    bind.project.apply().says("removes \"10.8.8.8\", which no record owns, from api.k.test A");
    let all = ["api 300 IN A 10.0.1.0", "api 300 IN A 10.0.1.1", "api 300 IN A 10.0.1.2", "cp1 300 IN A 10.0.0.1"];
    assert_eq!(bind.records(), all);

    // Records that trade values, and one that moves to another address in state, lose none.
    bind.project.change("${count.index}", "${(count.index + 1) % 3}");
    bind.project.change("\"one\"", "\"renamed\"").apply();
    assert_eq!(bind.records(), all);

    // A new record takes a name over only from the value that the plan showed.
    bind.update("add www.k.test 300 CNAME a.test.");
    bind.project.write("www.tf", record("www", "www", "CNAME", "\"b.test\"", "exclusive = true"));
    bind.project.run(&["plan", "-out=www.plan"]).ok().says("removes \"a.test.\"");
    bind.update("add www.k.test 300 CNAME c.test.");
    bind.project.run(&["apply", "www.plan"]).fails().says("already points to c.test.");
    bind.project.apply().says("removes \"c.test.\"");
    assert_eq!(bind.records().pop().unwrap(), "www 300 IN CNAME b.test.");
}

#[test]
#[ignore = "needs root and BIND; run tests/run"]
fn refusals_name_their_cause_and_lose_nothing() {
    let mut bind = Bind::with(&record("good", "good", "A", r#""10.0.0.1""#, ""));
    let project = &bind.project;
    project.edit("zone.tf", SECRET, "d3Jvbmc=");
    project.apply_fails().says("check the key's secret");
    project.edit("zone.tf", "d3Jvbmc=", SECRET);

    bind.update("add theirs.k.test 60 CNAME a.test.\nadd busy.k.test 60 TXT x");
    let bad = [
        record("a", "theirs", "CNAME", "\"b.test\"", ""),
        record("b", "busy", "CNAME", "\"b.test\"", ""),
        record("c", "a_b", "A", "\"10.0.0.2\"", ""),
    ];
    project.write("bad.tf", bad.concat());
    project.apply_fails().says("already points to a.test.").says("can have no other record").says("has no `_`");
    assert_eq!(bind.records(), ["busy 60 IN TXT \"x\"", "good 300 IN A 10.0.0.1", "theirs 60 IN CNAME a.test."]);
    project.write("bad.tf", "");
    project.apply();

    bind.named.0.kill().unwrap();
    bind.named.0.wait().unwrap();
    bind.project.run(&["plan"]).says("cannot reach the DNS server").never_says("1 to add");

    // A write that may have arrived is not forgotten while the server is away.
    bind.project.write("bad.tf", record("late", "late", "A", "\"10.0.0.3\"", ""));
    bind.project.apply_fails();
    bind.project.write("bad.tf", "");
    bind.project.plan_fails().says("cannot tell whether it exists");
}

#[test]
#[ignore = "needs root and BIND; run tests/run"]
fn bind_loads_a_zone_file_that_kprov_wrote() {
    let text = r#""${join("", [for i in range(100) : "a\"b"])};é""#;
    let main_tf = [record("t", "t", "TXT", text, ""), record("s", "_s._tcp", "SRV", r#""1 2 3 a.test""#, "")].concat();
    let project = Project::new(&main_tf);
    project.write("zone.tf", "resource \"dns_zone\" \"z\" {\nname = \"k.test\"\nfile = \"new/k.zone\"\n}");
    project.converge();
    let loaded = sh(&format!("named-checkzone -i none -D k.test {}", project.path("new/k.zone").display())).ok();
    loaded.says("1 2 3 a.test.").says(r#"a\"b" "a\"b"#).says(r#"b;\195\169""#);
}
