//! `kprov eject`. The platforms that need a service to plan are in `tests/lab/eject.rs`.

use crate::support::*;

const CALL: &str = "# Zoë's \"kprov/topology\"\r\nmodule \"t\" {\r\n\tsource=\"kprov/topology\"   # kprov/topology\r\n  \
    name = \"a\"\r\n  domain = \"a.test\"\r\n  nodes = { n = { roles = [\"etcd\", \"controller\"] } }\r\n}";

#[test]
fn after_an_apply_the_next_plan_is_empty_and_edits_to_the_copy_count() {
    let project = Project::copy_of("examples/pxe-assets");
    project.apply();
    project.run(&["eject"]).fails().says("name one or more of: dns, os, pxe, topology");
    project.run(&["eject", "module.os", "pxe"]).ok().says("module.os now has source = \"./modules/flatcar\"");
    project.assert_no_changes();
    project.run(&["eject", "dns", "topology"]).ok();
    assert!(!project.read("main.tf").contains("\"kprov/"));
    project.assert_no_changes();

    project.write("modules/pxe/install", project.read("modules/pxe/install") + "# mine\n");
    project.run(&["plan", "-detailed-exitcode"]).exits(2).says("module.pxe[\"w1\"].matchbox_profile.installer");
}

#[test]
fn hosts_and_metal_plan_the_same_from_their_copies() {
    let metal = Project::copy_of("tests/workloads/metal").env("TF_VAR_nodes", "4");
    metal.assert_ejection_keeps_the_plan();

    let hosts = Project::copy_of("examples/hosts").env("TF_VAR_tsig_secret", "c2VjcmV0");
    let own = "cni_plugins = \"system\"\ncontainer_runtime = \"system\"";
    hosts.change("  ssh =", &format!("binaries = {{ directory = {:?} }}\n{own}\nssh =", metal.dir()));
    hosts.change("server = \"192.0.2.53\"", "file = \"zone\" #");
    hosts.change("tsig   =", "#");
    hosts.change("192.0.2.", "127.0.2.");
    hosts.assert_ejection_keeps_the_plan();
    for module in fs::read_dir(metal.path("modules")).unwrap() {
        for file in fs::read_dir(module.unwrap().path()).unwrap().map(|entry| entry.unwrap().path()) {
            let calls_built_in = file.is_file() && fs::read_to_string(&file).unwrap().contains("= \"kprov/");
            assert!(!calls_built_in && !file.is_symlink(), "{file:?}");
        }
    }
}

#[test]
fn a_copy_refuses_misspelt_attributes_until_its_marker_is_deleted() {
    let project = Project::new(&CALL.replace("roles =", "lables = {}, roles ="));
    project.run(&["eject"]).ok();
    project.run(&["validate"]).fails().says("lables");
    project.remove("modules/topology/EJECTED");
    project.run(&["validate"]).ok();
}

#[test]
fn only_the_source_changes_in_the_users_file() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let project = Project::new("").with("main.tf", encode(CALL));
        fs::set_permissions(project.path("main.tf"), fs::Permissions::from_mode(0o640)).unwrap();
        project.run(&["eject", "-to=my \"${mods}\"/"]).ok();
        let expected = CALL.replace("=\"kprov/topology\"", r#"="./my \"$${mods}\"/topology""#);
        assert_eq!(fs::read(project.path("main.tf")).unwrap(), encode(&expected));
        assert_eq!(fs::metadata(project.path("main.tf")).unwrap().permissions().mode() & 0o777, 0o640);
        project.run(&["validate"]).ok();
    }
}

#[test]
fn a_call_inside_the_users_module_is_ejected_from_there() {
    let project = Project::new("module \"site\" { source = \"./site\" }").with("site/main.tf", CALL);
    project.run(&["eject"]).fails().says("-chdir=THAT_MODULE");
    project.run(&["eject", "site"]).fails().says("`site` is not built in");
    project.run(&["-chdir=site", "eject", "u"]).fails().says("no `module \"u\"` block").says("of: t");
    project.run(&["-chdir=site", "eject", "-to=../common"]).ok().says("\"../common/topology\"");
    project.run(&["validate"]).ok();
}

#[test]
fn an_untouched_copy_is_shared_and_nothing_is_overwritten() {
    let project = Project::new(CALL);
    project.run(&["eject"]).ok();
    project.remove("modules/topology/variables.tf");
    project.write("main.tf", CALL);
    project.run(&["eject"]).ok();
    project.run(&["validate"]).ok();

    for name in ["modules/topology/extra.tf", "modules/topology/main.tf"] {
        let project = Project::new(CALL).with(name, "# mine");
        project.run(&["eject"]).fails().says(name).says("-to=DIR");
        assert_eq!((project.read(name), project.read("main.tf")), ("# mine".into(), CALL.into()));
        assert!(!project.path("modules/topology/variables.tf").exists());
    }
}

#[test]
fn a_shared_file_and_a_module_that_does_not_exist_are_refused() {
    let project = Project::new("").with("common/call.tf", CALL);
    symlink("common/call.tf", project.path("call.tf")).unwrap();
    project.run(&["eject"]).fails().says("call.tf is a link");
    assert!(!project.path("modules").exists());
    for name in ["kprov/nope", "kprov/_platform", "kprov/../etc"] {
        Project::new(&CALL.replace("kprov/topology", name)).run(&["eject"]).fails().says("there is no module");
    }
}
