//! `kprov init` and OpenTofu against the same registry and mirrors.

use crate::support::registry::{HOST, Registry, TOKEN};
use crate::support::*;

const LOCK: &str = ".terraform.lock.hcl";

fn needing(version: &str) -> String {
    format!(
        "terraform {{\nrequired_providers {{\nacme = {{ source = \"{HOST}/acme/null\", version = \"{version}\" }}\n}}\n}}\n\
         resource \"null_resource\" \"a\" {{ provider = acme }}\n"
    )
}

fn entries(project: &Project) -> String {
    project.read(LOCK).lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n")
}

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn opentofu_installs_from_the_same_registry_and_each_takes_the_others_lock_file() {
    let registry = Registry::start();
    registry.release(&["1.2.0", "1.3.0-rc1", "2.0.0"], "README");
    let [ours, theirs] = [(); 2].map(|()| registry.client(&needing("< 2, >= 1.1, ~> 1.2")));
    ours.run(&["init"]).ok().says("acme/null 1.2.0").says("signed by the key").never_says(TOKEN);
    assert!(registry.requests().iter().all(|(path, has_token)| *has_token != path.starts_with("/files/")));
    theirs.tofu(&["init"]).ok().says("v1.2.0 (signed");
    assert_eq!(entries(&ours), entries(&theirs));

    let locks = [&ours, &theirs].map(|project| project.read(LOCK));
    registry.release(&["1.4.0"], "README");
    ours.tofu(&["init", "-lockfile=readonly"]).ok().says("v1.2.0");
    ours.tofu(&["plan"]).ok();
    theirs.run(&["init"]).ok().says("1.2.0").never_says("Wrote");
    assert_eq!([&ours, &theirs].map(|project| project.read(LOCK)), locks);

    // Nothing but init downloads, and a saved plan needs the plugin that made it.
    registry.requests();
    ours.run(&["init"]).ok().says("Using the plugin");
    ours.run(&["plan", "-out=plan"]).ok();
    assert_eq!(registry.requests(), []);
    ours.run(&["init", "-upgrade"]).ok().says("1.4.0");
    ours.run(&["apply", "plan"])
        .fails()
        .says("the saved plan was made with the plugin")
        .says("1.2.0, and 1.4.0 is installed");
    ours.write(LOCK, &locks[0]);
    ours.run(&["apply", "plan"]).ok().says("1 added");

    ours.write("main.tf", needing("~> 2.0"));
    ours.plan_fails().says("is locked to 1.2.0").says("kprov init -upgrade");
    ours.run(&["init"]).fails().says("kprov init -upgrade");
    ours.write("main.tf", needing(">= 3"));
    ours.run(&["init", "-upgrade"]).fails().says("the newest is 2.0.0").says("main.tf:");
    ours.write("main.tf", needing("latest"));
    ours.run(&["init"]).fails().says("\"latest\" is not a version constraint").says("main.tf:3");
    ours.write("main.tf", needing("1.2.0").replace("acme/null", "acme/nil"));
    ours.run(&["init"]).fails().says("check its `source`");
    registry.write("tofurc", "");
    registry.client(&needing(">= 1")).run(&["init"]).fails().says("401").says("credentials");
    assert_eq!(ours.read(LOCK), locks[0]);
}

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn a_tampered_archive_a_bad_signature_and_an_escaping_path_are_refused_and_nothing_is_lost() {
    let registry = Registry::start();
    registry.release(&["1.0.0"], "README");
    let project = registry.client(&needing(">= 1"));
    project.run(&["init"]).ok();
    project.apply();
    let lock = project.read(LOCK);
    let assert_refused = |problem: &str| {
        project.run(&["init", "-upgrade"]).fails().says("cannot install the plugin").says(problem);
        assert_eq!(project.shell("ls -A .kprov/providers/*/acme/null/1.1.0; find . -name escaped"), "");
        assert_eq!(project.read(LOCK), lock);
        project.assert_no_changes();
    };
    let theirs = registry.client(&needing(">= 1"));

    registry.release(&["1.1.0"], "README");
    registry.shell(&format!("echo >>{}", Registry::archive("1.1.0")));
    assert_refused("it is damaged or was tampered with");
    theirs.tofu(&["init"]).fails().says("checksum");

    registry.release(&["1.1.0"], "README");
    registry.gpg("--local-user forger --detach-sign site/files/1.1.0_SHA256SUMS");
    assert_refused("damaged or forged");
    theirs.tofu(&["init"]).fails().says("signature");
    registry.write("site/files/1.1.0_SHA256SUMS.sig", "not a signature");
    assert_refused("its signature is damaged");

    registry.release(&["1.1.0"], "README");
    registry.shell("echo '00  more' >>site/files/1.1.0_SHA256SUMS");
    assert_refused("damaged or forged");

    for path in ["../../escaped", "a/../../escaped", "..\\escaped", &project.path("escaped").display().to_string()] {
        registry.release(&["1.1.0"], path);
        assert_refused("leaves the archive");
    }

    // A release that is signed anew is still not the one that was locked.
    registry.release(&["1.0.0"], "OTHER");
    let fresh = registry.client(&needing(">= 1")).with(LOCK, &lock);
    fresh.run(&["init"]).fails().says("is none that .terraform.lock.hcl lists");
    let folder = registry.path("plain/127.0.0.1:8443/acme/null");
    registry.shell(&format!(
        "mkdir -p {0}; cp {1} {0}/terraform-provider-null_1.0.0_{2}.zip",
        folder.display(),
        Registry::archive("1.0.0"),
        kprov_contract::plugin::platform()
    ));
    fresh.write(
        "rc",
        format!("provider_installation {{\nfilesystem_mirror {{ path = {:?} }}\n}}", registry.path("plain")),
    );
    let fresh = fresh.env("TF_CLI_CONFIG_FILE", "rc");
    for command in [&["providers", "lock"][..], &["providers", "mirror", "out"]] {
        fresh.run(command).fails().says("is none that .terraform.lock.hcl lists");
    }

    let readme = project.shell("ls .kprov/providers/*/acme/null/1.0.0/*/README");
    project.shell(&format!("cp -p {0} was; printf 6.6.6 >{0}; touch -r was {0}", readme.trim()));
    project.apply_fails().says("is not run, since its files have the hash").says("kprov init");
    project.write(LOCK, lock.replace("version", "<<<<<<< ours\nversion"));
    project.plan_fails().says(".terraform.lock.hcl:").says("version control");
}

#[test]
#[ignore = "needs root, OpenTofu and the plugins; run tests/run"]
fn mirrors_and_the_cache_come_from_the_cli_configuration() {
    let registry = Registry::start();
    registry.release(&["1.0.0"], "README");
    let first = registry.client(&needing(">= 1").replace(HOST, "example.test"));
    let services =
        format!("host \"example.test\" {{\nservices = {{ \"providers.v1\" = \"https://{HOST}/v1/providers/\" }}\n}}\n");
    registry.write("tofurc", services + &registry.read("tofurc").replace(HOST, "example.test"));
    let mirror = registry.path("site/mirror").display().to_string();
    first.run(&["providers", "mirror", &mirror]).ok();
    first.run(&["providers", "lock", "-platform=darwin_arm64"]).fails().says("1.0.0 for darwin_arm64 is not in");
    let client = |settings: &str| {
        let project = registry.client(&first.read("main.tf")).with(LOCK, first.read(LOCK)).with("rc", settings);
        let (path, home) = (project.path("rc").display().to_string(), registry.dir().display().to_string());
        project.env("TF_CLI_CONFIG_FILE", &path).env("HOME", &home)
    };
    let only = |method: &str| format!("provider_installation {{\n{method}\n}}\n");
    let network = only(&format!("network_mirror {{ url = \"https://{HOST}/mirror/\" }}"));
    let folder = format!("filesystem_mirror {{\npath = \"{mirror}\"\ninclude = [\"example.test/*/*\"]\n}}");
    for settings in [&network, &only(&folder)] {
        client(settings).tofu(&["init", "-lockfile=readonly"]).ok();
        let project = client(settings);
        project.run(&["init", "-lockfile=readonly"]).ok().says("from the mirror");
        project.apply();
    }
    client(&only(&folder.replace("include", "exclude"))).run(&["init"]).fails().says("has no way to get it");
    client(&network.replace("https", "http")).run(&["init"]).fails().says("needs an https URL");
    client(&format!("credentials \"a.b\" {{ token = \"{TOKEN}\" "))
        .run(&["init"])
        .fails()
        .says("rc:1")
        .never_says(TOKEN);

    let caching = network.clone() + "plugin_cache_dir = \"$HOME/cache\"\n";
    client(&caching).run(&["init"]).ok().says("Installing");
    registry.requests();
    let second = client(&caching);
    second.run(&["init"]).ok().says("from the cache");
    second.apply();
    assert_eq!(registry.requests(), []);
    client(&caching).tofu(&["init"]).ok().says("from the shared cache");
    registry.shell("echo changed >>$(ls cache/*/acme/null/1.0.0/*/README)");
    second.plan_fails().says("is not run");
    second.run(&["init"]).ok().says("Installing");
    second.assert_no_changes();

    registry.zip(
        &Registry::archive("1.0.0").replace("files", "mirror/example.test/acme/null"),
        &[("terraform-provider-null", &registry.path("README"))],
    );
    let unlocked = client(&network);
    unlocked.remove(LOCK);
    unlocked.run(&["init"]).fails().says("tampered");
}
