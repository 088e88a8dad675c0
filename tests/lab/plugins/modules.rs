//! Modules from a registry and from archives.

use crate::support::registry::{HOST, Registry};
use crate::support::*;

/// Serves `NAME.tar.gz` and `NAME.zip`, whose module and its submodule say their name. The first wraps them in a folder.
fn pack(registry: &Registry, name: &str) {
    registry.write("wrap/main.tf", format!("output \"name\" {{ value = \"{name}\" }}"));
    registry.write(
        "wrap/sub/main.tf",
        "module \"up\" { source = \"../\" }\noutput \"name\" { value = \"sub of ${module.up.name}\" }",
    );
    registry.zip(
        &format!("site/{name}.zip"),
        &[("main.tf", &registry.path("wrap/main.tf")), ("sub/main.tf", &registry.path("wrap/sub/main.tf"))],
    );
    registry.shell(&format!(
        "ln -s nowhere wrap/link; tar czf site/{name}.tar.gz --hard-dereference wrap wrap/main.tf; rm wrap/link"
    ));
}

fn calling(source: &str, more: &str) -> String {
    format!("module \"m\" {{\nsource = \"{source}\"\n{more}\n}}\noutput \"name\" {{ value = module.m.name }}\n")
}

#[test]
#[ignore = "needs root and OpenTofu; run tests/run"]
fn they_are_those_that_opentofu_gets() {
    let registry = Registry::start();
    for name in ["one", "two", "three"] {
        pack(&registry, name);
    }
    registry.shell(
        "cd wrap; git init -q; git add .; git -c user.name=a -c user.email=a@example.test commit -qm one; git tag v3",
    );
    let (wrapped, repository) =
        (format!("https://{HOST}/two.tar.gz//wrap"), format!("git::file://{}?ref=v3", registry.path("wrap").display()));
    registry.publish(
        "thing",
        &[("1.0.0", "/one.zip"), ("1.10.0", &wrapped), ("1.11.0-beta", "/none.zip"), ("2.0.0", &repository)],
    );
    registry.write("site/vanity.get", format!("https://{HOST}/one.zip"));
    let (module, sum) =
        (format!("{HOST}/acme/thing/any"), kprov_kit::digest::of_file(&registry.path("site/one.zip")).unwrap());
    for (source, more, name) in [
        (module.clone(), "", "three"),
        (module.clone(), "version = \"~> 1.0\"", "two"),
        (module.clone(), "version = \"~> 1\"", "three"),
        (format!("{module}//sub"), "version = \"1.0.0\"", "sub of one"),
        (format!("https://{HOST}/one.zip//sub?checksum=sha256:{sum}"), "", "sub of one"),
        (format!("https://{HOST}/two.tar.gz//wrap"), "", "two"),
        (format!("https://{HOST}/vanity"), "", "one"),
    ] {
        let [ours, theirs] = [(); 2].map(|()| registry.client(&calling(&source, more)));
        ours.plan_fails().says("has not been fetched").says("kprov init");
        ours.run(&["init"]).ok();
        ours.apply();
        theirs.tofu(&["init"]).ok();
        assert_eq!(
            (&*ours.output("name"), &theirs.tofu_plan_json()["output_changes"]["name"]["after"]),
            (name, &json!(name)),
            "{source}"
        );
    }

    let project = registry.client(&calling(&module, "version = \"< 2\""));
    project.run(&["init"]).ok().says("version 1.10.0");
    registry.publish("thing", &[("1.12.0", "/one.zip")]);
    project.run(&["init"]).ok().never_says("Fetching");
    project.run(&["init", "-upgrade"]).ok().says("version 1.12.0");
    project.change("< 2", "> 2").run(&["init"]).fails().says("its newest is 1.12.0").says("main.tf:2");
    project.change("thing", "think").run(&["init"]).fails().says("no such module");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn an_archive_that_is_changed_or_reaches_outside_is_refused_and_the_last_one_stays() {
    let registry = Registry::start();
    pack(&registry, "good");
    let project = registry.client(&calling(&format!("https://user:{SECRET}@{HOST}/good.tar.gz//wrap"), ""));
    project.run(&["init"]).ok().never_says(SECRET);
    for (script, problem) in [
        ("tar czf site/good.tar.gz -P --transform 's,^wrap,../../escaped,' wrap/main.tf", "leaves the archive"),
        ("ln -s /etc wrap/link; tar czf site/good.tar.gz wrap", "leaves the archive"),
        ("rm wrap/link; ln -s .. wrap/up; ln -s up/.. wrap/link; tar czf site/good.tar.gz wrap", "leaves the archive"),
        (
            "ln -s ../../.. out; tar czf site/good.tar.gz out --transform 's,^wrap/main.tf,out/escaped,' wrap/main.tf",
            "cannot unpack",
        ),
        ("ln wrap/main.tf hard; tar czf site/good.tar.gz wrap/main.tf hard", "no file, folder or symbolic link"),
        ("echo '<html>' >site/good.tar.gz", "the archive is refused"),
        ("rm site/good.tar.gz", "there is nothing at"),
    ] {
        registry.shell(script);
        project.run(&["init", "-upgrade"]).fails().says(problem).never_says(SECRET);
        assert_eq!(project.shell("find . -name escaped -o -name '.part*'"), "");
        project.plan().says("good");
    }
    let wrong = calling(&format!("https://{HOST}/good.zip?checksum=sha256:{}", "0".repeat(64)), "");
    registry.client(&wrong).run(&["init"]).fails().says("tampered");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_token_follows_no_redirection_to_another_server() {
    let registry = Registry::start();
    registry.publish("thing", &[("1.0.0", "/one.zip")]);
    let other = HOST.replace("127.0.0.1", "localhost");
    registry.write("site/v1/modules/acme/thing/any/versions.moved", format!("https://{other}/first"));
    registry.write("site/first.moved", "/second");
    registry.client(&calling(&format!("{HOST}/acme/thing/any"), "")).run(&["init"]).fails();
    let requests = registry.requests();
    assert_eq!(requests[requests.len() - 2..], [("/first".into(), false), ("/second".into(), false)]);
}
