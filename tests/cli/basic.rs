//! The providers that need no service: values, local files and random secrets.

use crate::support::*;

fn resource(kind: &str, arguments: &str) -> String {
    format!("resource \"{kind}\" \"x\" {{\n{}\n}}\n", arguments.replace("; ", "\n"))
}

fn project(kind: &str, arguments: &str, outputs: &[&str]) -> Project {
    let outputs: String = outputs
        .iter()
        .map(|name| format!("output \"{name}\" {{\nvalue = {kind}.x.{name}\nsensitive = true\n}}\n"))
        .collect();
    Project::new(&(resource(kind, arguments) + &outputs))
}

#[test]
fn data_updates_in_place_until_its_trigger_changes() {
    let project = project("terraform_data", r#"input = "one"; triggers_replace = 1"#, &["id", "output"]);
    project.apply();
    let id = project.output("id");
    project.change("\"one\"", "sensitive(\"hunter2\")").apply().says("0 added, 1 changed").never_says("hunter2");
    project.run(&["show"]).ok().never_says("hunter2");
    assert_eq!((project.output("id"), project.output("output").as_str()), (id.clone(), "hunter2"));
    project.change("= 1", "= 2").apply().says("1 added, 0 changed, 1 destroyed");
    assert_ne!(project.output("id"), id);
}

#[test]
fn random_values_obey_their_arguments_and_last() {
    let arguments =
        r#"length = 12; upper = false; number = false; override_special = "é"; min_special = 10; min_lower = 2"#;
    let password = project("random_password", arguments, &["result", "bcrypt_hash"]);
    password.converge().never_says("éé");
    let result = password.output("result");
    assert_eq!((result.matches('é').count(), result.matches(|c: char| c.is_ascii_lowercase()).count()), (10, 2));
    assert!(password.output("bcrypt_hash").starts_with("$2a$10$"));
    password.change("= 12", "= 11").plan_fails().says("less than the 12");

    let id = project("random_id", r#"byte_length = 8; prefix = "p-""#, &["hex", "dec"]);
    id.converge();
    assert_eq!(id.output("hex"), format!("p-{:016x}", id.output("dec")[2..].parse::<u64>().unwrap()));
}

#[test]
fn indexes_are_known_at_plan_time_and_do_not_move() {
    let project = project("stable_index", r#"keys = ["b", "c"]; size = 9"#, &["indexes"]);
    project.write("use.tf", resource("null_resource", "count = stable_index.x.indexes.c"));
    project.apply();
    project.change("\"b\"", "\"a\"").apply().says("0 added, 1 changed, 0 destroyed");
    assert_eq!(project.run(&["output", "-json", "indexes"]).ok().json(), json!({ "a": 2, "c": 1 }));
}

#[test]
fn a_secret_file_is_private_and_is_written_again_when_disturbed() {
    let arguments = r#"filename = "a/b/key"; content = "top secret"; file_permission = "600""#;
    let project = project("local_sensitive_file", arguments, &["id"]);
    let mode = |name| fs::metadata(project.path(name)).unwrap().permissions().mode() & 0o777;
    project.apply().never_says("top secret");
    assert_eq!((mode("a/b/key"), mode("a/b"), project.read("a/b/key").as_str()), (0o600, 0o700, "top secret"));
    project.assert_no_changes();

    fs::set_permissions(project.path("a/b/key"), fs::Permissions::from_mode(0o644)).unwrap();
    project.drifts().says("its mode is 0644");
    project.apply();
    assert_eq!(mode("a/b/key"), 0o600);
    project.write("a/b/key", "edited");
    project.apply().says("1 added");
    assert_eq!(project.read("a/b/key"), "top secret");

    // What a run leaves when it is killed in the middle of a write.
    fs::write(kprov_kit::atomic::AtomicFile::new(project.path("a/b/key")).staging(), "top").unwrap();
    project.destroy();
    assert_eq!(fs::read_dir(project.path("a/b")).unwrap().count(), 0);
}

#[test]
fn files_are_copied_and_read_as_bytes() {
    let project = project("local_file", r#"filename = "link"; source = "in""#, &["content_sha1"]);
    project.write("in", b"\xff\x00");
    symlink("out", project.path("link")).unwrap();
    project.write("read.tf", "data \"local_file\" \"x\" { filename = local_file.x.filename }\noutput \"read\" { value = data.local_file.x.content_base64 }");
    project.apply();
    assert_eq!((fs::read(project.path("out")).unwrap(), project.output("read")), (b"\xff\x00".to_vec(), "/wA=".into()));
    project.assert_no_changes();
}

#[test]
fn bad_files_are_refused() {
    for (arguments, problem) in [
        (r#"count = 2; filename = ["f", "./d/../f"][count.index]; content = count.index"#, "local file f"),
        (r#"filename = "f""#, "set exactly one of"),
        (r#"filename = "f"; content = ""; file_permission = "rw""#, "octal digits"),
        (r#"filename = "f"; content_base64 = "?""#, "not valid base64"),
        (r#"filename = "directory"; content = """#, "not a regular file"),
    ] {
        let project = project("local_file", arguments, &[]);
        project.write("directory/kept", "");
        project.apply_fails().says(problem);
    }
}
