//! Names and ports that AWS would refuse, alter or ignore, against moto.

use crate::support::*;

const ZONE: &str = "resource \"aws_route53_zone\" \"z\" { name = \"example.test\" }\n";

fn resource(kind: &str, name: &str, body: &str) -> String {
    format!("resource \"aws_{kind}\" \"{name}\" {{\n{}\n}}\n", body.replace("; ", "\n"))
}

fn record(label: &str, name: &str, kind: &str, value: &str) -> String {
    let body = format!(
        "zone_id = aws_route53_zone.z.zone_id; name = {name:?}; type = {kind:?}; ttl = 60; records = [{value:?}]"
    );
    resource("route53_record", label, &body)
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_record_is_named_as_in_terraform() {
    let (_network, _moto) = (isolate(), Moto::start());
    let www = record("www", "www.", "A", "192.0.2.1");
    let project =
        Project::new(&[ZONE, &www, &record("any", "\\052.Example.test.", "A", "192.0.2.1")].concat()).on_moto();
    let long = vec!["a".repeat(60); 4].join(".");
    for _zone in ["planned", "existing"] {
        for (more, complaint) in [
            (record("more", "www.example.test", "A", "192.0.2.2"), "another record is the same A set"),
            (record("more", &long, "A", "192.0.2.2"), "at most 253 characters"),
            (record("more", "", "CNAME", "a.test"), "cannot be a CNAME"),
        ] {
            project.write("more.tf", more);
            project.plan_fails().says(complaint);
        }
        project.write("more.tf", "");
        project.apply();
    }
    assert_eq!(attribute(&project, "aws_route53_record.www", "fqdn"), "www.example.test");
    assert_eq!(attribute(&project, "aws_route53_record.any", "fqdn"), "*.example.test");
    project.change("\"www.\"", "\"www\"").assert_no_changes();
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn what_aws_would_refuse_or_ignore_fails_the_plan() {
    let (_network, _moto) = (isolate(), Moto::start());
    let ports =
        |protocol: &str, from: i32, to: i32| format!("protocol = {protocol:?}; from_port = {from}; to_port = {to}");
    let block = |way: &str, ports: &str| format!("{way} {{; {ports}; cidr_blocks = [\"0.0.0.0/0\"]; }}");
    let classic = |ports: &str| format!("security_group_id = \"sg-1\"; type = \"ingress\"; self = true; {ports}");
    let single = |ports: &str| format!("security_group_id = \"sg-1\"; cidr_ipv4 = \"0.0.0.0/0\"; ip_{ports}");
    let targets = "vpc_id = \"vpc-1\"; port = 80; protocol = \"TCP\"";
    let project = Project::new("").on_moto();
    for (kind, body, complaint) in [
        ("security_group", block("ingress", &ports("-1", 443, 443)), "takes no ports"),
        ("security_group", block("egress", &ports("132", 80, 80)), "takes no ports"),
        ("security_group_rule", classic(&ports("ALL", 0, 1024)), "takes no ports"),
        ("vpc_security_group_ingress_rule", single(&ports("-1", 22, 22)), "takes no ports"),
        ("vpc_security_group_egress_rule", single(&ports("-1", 22, 22)), "takes no ports"),
        ("vpc_security_group_egress_rule", single("protocol = \"tcp\""), "needs a `from_port`"),
        ("security_group_rule", classic(&ports("tcp", 443, 80)), "the lower one first"),
        ("security_group_rule", classic(&ports("https", 443, 443)), "is not a protocol"),
        ("security_group", "name = \"sg-web\"".into(), "start with `sg-`"),
        ("security_group", "name_prefix = \"sg-web-\"".into(), "start with `sg-`"),
        ("security_group", "name = \"a\"; name_prefix = \"b\"".into(), "no effect beside"),
        ("security_group", "description = \"Ann's\"".into(), "AWS refuses the description"),
        ("key_pair", "key_name = \"é\"; public_key = \"a\"".into(), "ASCII"),
        ("route53_zone", "name = \"a..test\"".into(), "AWS refuses the name"),
        ("lb", "name = \"internal-a\"; subnets = []".into(), "start with `internal-`"),
        ("lb_target_group", format!("{targets}; name = \"a_b\""), "up to 32"),
        ("lb_target_group", format!("{targets}; health_check {{; protocol = \"TCP\"; path = \"/\"; }}"), "no `path`"),
        ("vpc", "cidr_block = \"10.0.0.0/16\"; tags = { \"aws:a\" = 1 }".into(), "cannot be set"),
    ] {
        project.write("main.tf", resource(kind, "a", &body));
        project.plan_fails().says(complaint).says("main.tf");
    }
    let sound = [
        resource("security_group", "a", &block("egress", &ports("-1", 0, 0))),
        resource("security_group_rule", "a", &classic(&ports("all", 0, 65535))),
        resource("vpc_security_group_ingress_rule", "a", &single(&ports("icmp", 8, -1))),
        resource("lb_target_group", "a", &format!("{targets}; name = \"internal-a\"")),
    ];
    project.write("main.tf", sound.concat());
    project.plan().says("4 to add");
}
