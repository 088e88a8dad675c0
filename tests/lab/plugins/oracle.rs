//! The same edits under kprov and under OpenTofu, through the same plugins.

use crate::support::*;

const PLUGINS: [&str; 5] = ["local", "null", "random", "time", "tls"];

/// Blocks in which each `<a|b>` is a choice, and each `@` reads an earlier block. The second text is how others read it.
const LOCAL: [(&str, &str); 9] = [
    (r#"resource "random_pet" "a" {; length = <1|2>; keepers = <null|{ k = "1" }|{ k = "2" }>; }"#, "random_pet.a.id"),
    (r#"resource "random_integer" "b" {; count = <1|2|3>; min = 1; max = <5|9>; }"#, "random_integer.b[0].id"),
    (
        r#"resource "null_resource" "c" {; triggers = { v = @ }; lifecycle {; create_before_destroy = <true|false>; }; }"#,
        "null_resource.c.id",
    ),
    (
        r#"resource "time_sleep" "d" {; create_duration = "<1|2>ms"; triggers = <null|{ v = @ }>; }"#,
        "time_sleep.d.create_duration",
    ),
    (
        r#"resource "time_offset" "e" {; base_rfc3339 = "2020-01-01T00:00:00Z"; offset_days = <1|2>; }"#,
        "time_offset.e.rfc3339",
    ),
    (
        r#"resource "local_file" "f" {; for_each = toset(split("", "<x|xy|yz>")); filename = each.key; content = @; }"#,
        "tostring(length(local_file.f))",
    ),
    (r#"resource "tls_private_key" "g" {; algorithm = "<ECDSA|ED25519>"; }"#, "tls_private_key.g.public_key_pem"),
    (
        r#"resource "random_password" "h" {; length = <8|9>; keepers = { v = @ }; lifecycle {; ignore_changes = <all|[length]|[keepers]>; }; }"#,
        r#""h""#,
    ),
    (r#"resource "random_shuffle" "i" {; input = [@, "<p|q>"]; }"#, "random_shuffle.i.id"),
];

/// Types of the first SDK, with defaults, sets of blocks, and lists that are written as blocks.
#[cfg(feature = "aws")]
const AWS: [(&str, &str); 4] = [
    (
        r#"resource "aws_iam_role" "a" {; name = "NAME-<a|b>"; description = <null|"d">; assume_role_policy = local.trust; tags = <null|{}|{ k = "v" }>; }"#,
        "aws_iam_role.a.name",
    ),
    (
        r#"resource "aws_security_group" "c" {; name = "NAME"; tags = { v = @ }; dynamic "ingress" {; for_each = [<|22|22, 80|443>]; content {; from_port = ingress.value; to_port = ingress.value; protocol = "tcp"; cidr_blocks = ["10.0.0.0/8"]; }; }; }"#,
        "aws_security_group.c.id",
    ),
    (
        r#"resource "aws_vpc" "d" {; cidr_block = "10.<1|2>.0.0/16"; tags = { v = @ }; lifecycle {; ignore_changes = [<|tags|tags["v"]>]; }; }"#,
        "aws_vpc.d.id",
    ),
    (
        r#"resource "aws_iam_policy" "e" {; name = "NAME"; policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "<Allow|Deny>", Action = "s3:*", Resource = "*" }] }); }"#,
        "aws_iam_policy.e.arn",
    ),
];

/// Each block has a seed of its own, so an edit changes only some.
fn configuration(blocks: &[(&str, &str)], seeds: &[u64]) -> String {
    let (mut text, mut readable) = (String::new(), vec![r#""none""#]);
    for ((template, reference), seed) in blocks.iter().zip(seeds) {
        let random = &mut fastrand::Rng::with_seed(*seed);
        if random.u8(..5) == 0 {
            continue;
        }
        let choose = |(at, part): (usize, &str)| {
            if at % 2 == 0 {
                part.to_owned()
            } else {
                random.choice(part.split('|').collect::<Vec<_>>()).unwrap().into()
            }
        };
        let block: String = template.split(['<', '>']).enumerate().map(choose).collect();
        text += &(block.replace('@', readable[random.usize(..readable.len())]).replace("; ", "\n") + "\n");
        readable.push(reference);
    }
    text
}

/// Applies each of a series of edits with both tools, and then moves OpenTofu's state to kprov.
fn compare(blocks: &[(&str, &str)], seed: u64, edits: usize, project: impl Fn(bool) -> Project) -> BTreeSet<String> {
    let (ours, theirs, mut seen) = (project(true), project(false), BTreeSet::new());
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut seeds: Vec<_> = blocks.iter().map(|_| random.u64(..)).collect();
    for edit in 0..edits {
        let text = configuration(blocks, &seeds);
        ours.write("main.tf", text.replace("NAME", "ours"));
        theirs.write("main.tf", text.replace("NAME", "theirs"));
        ours.run(&["init"]).ok();
        theirs.tofu(&["init"]).ok();
        let expected = actions(&theirs.tofu_plan_json());
        assert_eq!(actions(&ours.plan_json()), expected, "seed {seed}, edit {edit}:\n{text}");
        seen.extend(expected.into_values());
        ours.run(&["apply", "plan"]).ok();
        theirs.tofu(&["apply", "plan"]).ok();
        (0..3).for_each(|_| seeds[random.usize(..blocks.len())] = random.u64(..));
    }
    ours.assert_no_changes();
    ours.run(&["drift"]).ok();

    theirs.write("plugins.tf", ours.read("plugins.tf"));
    theirs.run(&["init"]).ok();
    theirs.run(&["state", "import-terraform", "terraform.tfstate"]).ok().never_says("Left out");
    theirs.assert_no_changes();
    for project in [ours, theirs] {
        project.destroy();
        assert!(project.state().is_empty());
    }
    seen
}

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn seeded_edits_give_opentofus_actions_and_its_state_imports_to_an_empty_plan() {
    let _network = isolate();
    let project = |is_ours| {
        if is_ours { Project::new("").with_mirror().asking_for(&PLUGINS) } else { Project::new("").with_mirror() }
    };
    let seen: BTreeSet<_> = (0..2).flat_map(|seed| compare(&LOCAL, seed, 8, project)).collect();
    assert_eq!(seen.len(), 6, "not every action came up: {seen:?}");
}

#[cfg(feature = "aws")]
#[test]
#[ignore = "needs root, moto, OpenTofu and the plugins; run tests/run"]
fn so_do_those_of_the_first_sdk() {
    let (_network, _moto) = (isolate(), Moto::start());
    let project = |is_ours| {
        let project = Project::new("").with_mirror().on_moto().with("trust.tf", super::aws::TRUST);
        if is_ours { project.asking_for(&["aws"]) } else { project }
    };
    let seen = compare(&AWS, 2, 5, project);
    assert!(seen.contains(r#"["update"]"#) && seen.contains(r#"["delete","create"]"#), "{seen:?}");
}

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn the_small_built_in_types_take_over_from_their_plugins_with_no_init() {
    let text = r#"
        resource "random_string" "a" {; length = 8; special = false; upper = false; }
        resource "random_integer" "b" {; min = -3; max = 3; keepers = { k = "1" }; }
        resource "time_sleep" "c" {; create_duration = "10ms"; triggers = { k = random_string.a.result }; }
        resource "tls_private_key" "d" {; for_each = toset(["RSA", "ECDSA", "ED25519"]); algorithm = each.key; ecdsa_curve = "P256"; }
        data "tls_public_key" "pem" {; for_each = tls_private_key.d; private_key_pem = each.value.private_key_pem; }
        data "tls_public_key" "ssh" {; for_each = tls_private_key.d; private_key_openssh = each.value.private_key_openssh; }
        output "keys" {
          value = [for key in concat(values(data.tls_public_key.pem), values(data.tls_public_key.ssh)) :
            [key.algorithm, key.public_key_pem, key.public_key_openssh, key.public_key_fingerprint_md5, key.public_key_fingerprint_sha256]]
        }
        output "drawn" { value = "${random_string.a.result} ${random_integer.b.result}" }
    "#;
    let (_network, project) = (isolate(), Project::new(&text.replace("; ", "\n")).with_mirror());
    project.tofu(&["init"]).ok();
    project.tofu(&APPLY).ok();
    project.run(&["state", "import-terraform", "terraform.tfstate"]).ok().says("Adopted 6 objects");
    project.assert_no_changes();

    let drawn = project.output("drawn");
    project.change("length = 8", "length = 20").change("max = 3", "max = -3").converge().says("3 added");
    let (new, number) = project.output("drawn").split_once(' ').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    assert!(new.len() == 20 && new.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit()), "{drawn}: {new}");
    assert_eq!(number, "-3");
    project.change("max = -3", "max = -4").plan_fails().says("main.tf:");
    assert!(!project.path(".kprov/providers").exists());
}
