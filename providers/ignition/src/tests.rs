use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::{Value as Json, json};

use super::spec::{CONFIG, Record, Shape};
use super::{data_url, translate, validate};

const FULL: &str = r#"variant: fcos
version: 1.4.0
kernel_arguments:
  should_exist: [quiet]
passwd:
  users:
    - name: core
      ssh_authorized_keys: [ssh-ed25519 AAAA]
storage:
  disks:
    - device: /dev/sdb
      wipe_table: yes
      partitions:
        - { label: etcd-data, size_mib: 1024 }
  filesystems:
    - device: /dev/disk/by-partlabel/etcd-data
      path: /var/lib/etcd
      format: xfs
      mount_options: [noatime]
      with_mount_unit: true
  files:
    - path: /etc/version
      mode: 0644
      contents:
        inline: 1.10
  links:
    - { path: /etc/localtime, target: ../usr/share/zoneinfo/UTC }
systemd:
  units:
    - name: hello.service
      enabled: true
      contents: |
        [Service]
        ExecStart=/bin/echo \
          hello
        [Install]
        WantedBy=multi-user.target
"#;

const MIRRORED: &str = "variant: fcos
version: 1.4.0
boot_device:
  luks: { tpm2: true }
  mirror: { devices: [/dev/sda, /dev/sdb] }
storage:
  disks: [{ device: /dev/sda, partitions: [{ label: root-1, size_mib: 10240 }] }]
";

fn flatcar(body: &str) -> String {
    format!("variant: flatcar\nversion: 1.1.0\n{body}\n")
}

fn contents(file: &Json) -> Vec<u8> {
    data_url::decode(file["contents"]["source"].as_str().unwrap()).unwrap()
}

#[test]
fn translates_names_modes_and_mount_units() {
    let config = translate(FULL, &[], None).unwrap();
    assert_eq!(config.warnings, [""; 0]);
    let json = config.json;
    assert_eq!(json["ignition"], json!({ "version": "3.3.0" }));
    let disk =
        json!({ "device": "/dev/sdb", "wipeTable": true, "partitions": [{ "label": "etcd-data", "sizeMiB": 1024 }] });
    assert_eq!(json["storage"]["disks"], json!([disk]));
    assert_eq!(json["storage"]["files"][0]["mode"], 420);
    assert_eq!(contents(&json["storage"]["files"][0]), b"1.10");
    let mount = &json["systemd"]["units"][0];
    assert_eq!(mount["name"], "var-lib-etcd.mount");
    let unit = mount["contents"].as_str().unwrap();
    assert!(unit.contains(r"After=systemd-fsck@dev-disk-by\x2dpartlabel-etcd\x2ddata.service"));
    assert_eq!(validate(&json.to_string()).unwrap().warnings, [""; 0]);
}

#[test]
fn a_boot_device_is_mirrored_under_its_encryption() {
    let json = translate(MIRRORED, &[], None).unwrap().json;
    let column =
        |list: &Json, name: &str| list.as_array().unwrap().iter().map(|item| item[name].clone()).collect::<Json>();
    let storage = &json["storage"];
    assert_eq!(column(&storage["disks"][1]["partitions"], "label"), json!(["bios-2", "esp-2", "boot-2", "root-2"]));
    assert_eq!(column(&storage["disks"][0]["partitions"], "sizeMiB"), json!([1, 127, 384, 10240]));
    let roots = json!(["/dev/disk/by-partlabel/root-1", "/dev/disk/by-partlabel/root-2"]);
    assert_eq!(storage["raid"][1]["devices"], roots);
    assert_eq!(column(&storage["luks"], "device"), json!(["/dev/md/md-root"]));
    assert_eq!(storage["luks"][0]["clevis"], json!({ "tpm2": true }));
    assert_eq!(column(&storage["filesystems"], "label"), json!(["esp-1", "esp-2", "boot", "root"]));
    assert_eq!(storage["filesystems"][3]["device"], "/dev/mapper/root");
    assert_eq!(validate(&json.to_string()).unwrap().warnings, [""; 0]);

    for (from, to, expected) in [(", /dev/sdb", "", "two disks"), ("luks:", "layout: s390x-virt\n  luks:", "x86_64 or")]
    {
        let error = format!("{:#}", translate(&MIRRORED.replace(from, to), &[], None).unwrap_err());
        assert!(error.starts_with("boot_device: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn grub_users_become_a_script_that_they_cannot_extend() {
    let config = "variant: fcos\nversion: 1.5.0\ngrub: { users: [{ name: ops, password_hash: grub.pbkdf2.1A }] }";
    let json = translate(config, &[], None).unwrap().json;
    let script = data_url::decode(json["storage"]["files"][0]["append"][0]["source"].as_str().unwrap()).unwrap();
    assert_eq!(script, b"set superusers=\"ops\"\npassword_pbkdf2 ops grub.pbkdf2.1A\n");
    let error = translate(&config.replace("ops", "'a; halt'"), &[], None).unwrap_err();
    assert!(error.to_string().starts_with("grub.users[0] needs"), "{error}");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    assert_eq!(translate(&saved, &[], None).unwrap().json, translate(FULL, &[], None).unwrap().json);
}

#[test]
fn snippets_merge_by_identity() {
    let snippet = flatcar(
        "kernel_arguments: { should_not_exist: [quiet] }
passwd: { users: [{ name: core, ssh_authorized_keys: [ssh-ed25519 AAAA, ssh-ed25519 BBBB] }] }
storage: { files: [{ path: /etc/version, mode: 0600 }, { path: /etc/localtime, contents: { inline: x } }] }",
    );
    let json = translate(FULL, &[&snippet], None).unwrap().json;
    let user = json!({ "name": "core", "sshAuthorizedKeys": ["ssh-ed25519 AAAA", "ssh-ed25519 BBBB"] });
    assert_eq!(json["passwd"]["users"], json!([user]));
    assert_eq!(json["kernelArguments"], json!({ "shouldExist": [], "shouldNotExist": ["quiet"] }));
    assert_eq!(json["storage"]["links"], json!([]));
    assert_eq!(json["storage"]["files"][0]["mode"], 0o600);
    assert_eq!(contents(&json["storage"]["files"][0]), b"1.10");
}

#[test]
fn the_spec_rises_only_for_a_field_that_needs_it() {
    let luks = "storage: { luks: [{ name: data, device: /dev/sdb, discard: true }] }";
    assert_eq!(translate(&flatcar(""), &[], None).unwrap().json["ignition"]["version"], "3.3.0");
    assert_eq!(translate(&flatcar(""), &[&flatcar(luks)], None).unwrap().json["ignition"]["version"], "3.4.0");
    let error = translate(&flatcar(luks).replace("1.1.0", "1.0.0"), &[], None).unwrap_err();
    assert_eq!(error.to_string(), "storage.luks[0].discard needs a later `version`, such as flatcar 1.1.0");
}

#[test]
fn embeds_local_files_and_trees() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("tree/bin")).unwrap();
    fs::write(dir.path().join("tree/bin/tool"), [0, 255]).unwrap();
    fs::write(dir.path().join("keys"), "ssh-ed25519 A\r\n\r\nssh-ed25519 B\r\n").unwrap();
    let config = flatcar(
        "storage: { trees: [{ local: tree, path: /opt }], files: [{ path: /opt/bin/tool, mode: 0700 }] }
passwd: { users: [{ name: core, ssh_authorized_keys_local: [keys] }] }",
    );
    let json = translate(&config, &[], Some(dir.path())).unwrap().json;
    assert_eq!(contents(&json["storage"]["files"][0]), [0, 255]);
    assert_eq!(json["storage"]["files"][0]["mode"], 0o700);
    assert_eq!(json["passwd"]["users"][0]["sshAuthorizedKeys"], json!(["ssh-ed25519 A", "ssh-ed25519 B"]));
    let outside = translate(&config.replace("[keys]", "[../keys]"), &[], Some(dir.path())).unwrap_err();
    assert!(format!("{outside:#}").contains("stay inside `files_dir`"));
}

#[test]
fn a_tree_has_its_modes_and_owners() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("t/inner")).unwrap();
    fs::write(dir.path().join("t/inner/token"), "x").unwrap();
    fs::write(dir.path().join("t/own"), "x").unwrap();
    std::os::unix::fs::symlink("own", dir.path().join("t/link")).unwrap();
    let config = "variant: fcos\nversion: 1.7.0\nstorage:\n  files: [{path: /etc/app/own, user: {id: 7}}]\n  trees:\n  \
                  - {local: a/../t, path: /etc/app/, file_mode: 0600, dir_mode: 0700, user: {name: core}, group: {id: 5}}";
    let made = translate(config, &[], Some(dir.path())).unwrap();
    let nodes = ["directories", "files", "links"].map(|list| made.json["storage"][list].as_array().unwrap().clone());
    let seen: Vec<_> =
        nodes.concat().iter().map(|it| json!([it["path"], it["mode"], it["user"], it["group"]])).collect();
    let owned = |path: &str, mode: Option<u32>| json!([path, mode, { "name": "core" }, { "id": 5 }]);
    let expected = [
        owned("/etc/app", Some(0o700)),
        owned("/etc/app/inner", Some(0o700)),
        owned("/etc/app/inner/token", Some(0o600)),
        json!(["/etc/app/own", 0o600, { "id": 7 }, null]),
        owned("/etc/app/link", None),
    ];
    assert_eq!((&seen[..], made.spec, &made.warnings[..]), (&expected[..], 3, &[][..]));

    let earlier = translate(&config.replace("1.7.0", "1.6.0"), &[], Some(dir.path())).unwrap_err();
    assert_eq!(earlier.to_string(), "storage.trees[0].file_mode needs a later `version`, such as fcos 1.7.0");
}

#[test]
fn errors_name_the_place_and_quote_no_value() {
    let file = |rest: &str| format!("storage:\n  files:\n    - path: /a\n{rest}");
    for (body, expected) in [
        (&*file("      mode: hunter2"), "line 6: storage.files[0].mode must be a whole number"),
        ("storage: { files: [{ path: hunter2 }] }", "storage.files[0].path must be an absolute path"),
        (&file("  links: [{ path: /a, target: b }]"), "storage.links[0] repeats storage.files[0]"),
        (&file("      contents: { inline: hunter2, source: b }"), "storage.files[0].contents: only one"),
        ("storage: hunter2", "line 3"),
        ("systemd: { units: [{ name: a.service, contents: \"[Unit]\\nhunter2\" }] }", "contents line 2 is neither"),
        ("boot_device: { luks: { tpm2: true } }", "only the fcos variant"),
    ] {
        let error = format!("{:#}", translate(&flatcar(body), &[], None).unwrap_err());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{body}: {error}");
    }
    assert!(translate("", &[], None).unwrap_err().to_string().contains("variant: flatcar"));
    let misspelt = translate(&flatcar("storage: { file: [] }"), &[], None).unwrap();
    assert_eq!(misspelt.warnings, ["storage.file is not a Butane field; did you mean `files`?"]);
    assert!(validate(r#"{"ignition":{"version":"2.3.0"}}"#).unwrap_err().to_string().contains("3.0.0 to"));
    assert!(validate(FULL).unwrap_err().to_string().contains("ct_config"));
}

#[test]
fn mangled_butane_is_refused_or_becomes_valid_ignition() {
    let mut rng = fastrand::Rng::with_seed(3);
    let pieces =
        ["\n", "  ", "- ", ": ", "[", "{", "&a ", "*a", "~", "\"", "|", "\t", "é", "0", "<<: ", "---\n", "%", "/"];
    let mut accepted = 0;
    for _ in 0..600 {
        let mut text: Vec<String> = FULL.chars().map(String::from).collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..text.len() - 8);
            text.splice(at..at + rng.usize(..8), [pieces[rng.usize(..pieces.len())].to_owned()]);
        }
        let text = text.concat();
        if let Ok(config) = translate(&text, &[FULL, &text], None) {
            validate(&config.json.to_string()).unwrap_or_else(|error| panic!("{error}\n{text}"));
            accepted += 1;
        }
    }
    assert!((50..550).contains(&accepted), "{accepted} were accepted");
}

/// A sparse random object, mostly of plausible values.
fn random_object(rng: &mut fastrand::Rng, record: &Record) -> Json {
    let mut object = json!({});
    for field in record.fields.iter().filter(|field| !field.sugar && field.since <= 3) {
        if !field.required && rng.usize(..record.fields.len().min(5) + 1) > 1 {
            continue;
        }
        let texts: &[&str] = match field.name {
            "path" | "device" | "devices" | "target" => &["/a", "/a/b", "/c", "/d", "/e", "/f", "/g/", "h"],
            "source" | "url" | "httpProxy" | "httpsProxy" => {
                &["http://h/a", "https://h/b", "data:,a", "data:,a b", "ftp://h"]
            }
            "name" => &["a.service", "b.mount", "c.conf", "d/e.timer"],
            "contents" => &["[Unit]\nA=b\n", "", "[Unit\n", "[Unit]\nword\n"],
            "format" => &["ext4", "vfat", "swap", "zfs"],
            "level" => &["raid1", "0", "raid7"],
            "compression" => &["", "gzip", "xz"],
            _ => &["", "tpm2", "a-long-label", "a:b"],
        };
        let text = |rng: &mut fastrand::Rng| json!(texts[rng.usize(..texts.len())]);
        object[field.name] = match field.shape {
            Shape::Bool => json!(rng.bool()),
            Shape::Integer => json!([0, 1, 2, 420, 5000][rng.usize(..5)]),
            Shape::Text => text(rng),
            Shape::Texts | Shape::TextSet => (0..rng.usize(..3)).map(|_| text(rng)).collect(),
            Shape::Object(inner) => random_object(rng, inner),
            Shape::List(inner) => (0..rng.usize(..3)).map(|_| random_object(rng, inner)).collect(),
        };
    }
    object
}

#[test]
#[ignore = "needs ignition-validate; run tests/run"]
fn ignition_accepts_whatever_kprov_accepts() {
    let mut rng = fastrand::Rng::with_seed(33);
    let mut configs = [FULL, MIRRORED].map(|text| translate(text, &[], None).unwrap().json).to_vec();
    while configs.len() < 200 {
        let mut json = random_object(&mut rng, CONFIG);
        json["ignition"]["version"] = json!("3.3.0");
        if json.to_string().len() > 150 && validate(&json.to_string()).is_ok() {
            configs.push(json);
        }
    }
    for json in configs {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "{json}").unwrap();
        let output = Command::new("ignition-validate").arg(file.path()).output().expect("ignition-validate runs");
        assert!(output.status.success(), "{json}\n{}", String::from_utf8_lossy(&output.stdout));
    }
}

#[test]
fn merging_all_at_once_is_merging_in_turn() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut at_once = random_object(&mut rng, CONFIG);
        let children: Vec<_> = (0..6).map(|_| random_object(&mut rng, CONFIG)).collect();
        let mut in_turn = at_once.clone();
        children.iter().for_each(|child| super::merge::merge(&mut in_turn, vec![child.clone()], CONFIG));
        super::merge::merge(&mut at_once, children, CONFIG);
        assert_eq!(at_once, in_turn);
    }
}

#[test]
fn local_files_share_a_limit() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("tree")).unwrap();
    fs::write(dir.path().join("small"), "x").unwrap();
    fs::File::create(dir.path().join("tree/large")).unwrap().set_len(48 << 20).unwrap();
    let file = |local: &str| flatcar(&format!("storage: {{files: [{{path: /a, contents: {{local: {local}}}}}]}}"));
    for snippet in [file("tree/large"), flatcar("storage: {trees: [{local: tree}]}")] {
        let error = format!("{:#}", translate(&file("small"), &[&snippet], Some(dir.path())).unwrap_err());
        assert!(error.contains("large takes the local files past the limit of 48 MiB"), "{error}");
    }
}

#[test]
fn a_second_document_is_refused_with_a_remedy() {
    let error = translate(&flatcar("---\nstorage: {files: [{path: /a}]}"), &[], None).unwrap_err().to_string();
    assert!(error.contains("one YAML document; remove the `---`"), "{error}");
}
