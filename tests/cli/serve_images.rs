//! `kprov serve` fetching Flatcar's images from a mirror on loopback.

use crate::support::*;

const BOOT: &str = "/ipxe?mac=52-54-00-aa-00-01";

fn project() -> Project {
    let project = Project::new("").env("NO_PROXY", "*");
    project.write("data/groups/any.json", json!({ "id": "any", "profile": "install" }).to_string());
    project
}

/// Writes a profile that boots `CHANNEL/BOARD/VERSION` from Flatcar's release server.
fn add_profile(project: &Project, id: &str, release: &str) {
    let (channel, rest) = release.split_once('/').unwrap();
    let url = |image| format!("https://{channel}.release.flatcar-linux.net/{rest}/{image}");
    let boot = json!({ "kernel": url(KERNEL), "initrd": [url(INITRD)], "args": ["quiet"] });
    project.write("data/profiles/.new", json!({ "id": id, "boot": boot }).to_string());
    fs::rename(project.path("data/profiles/.new"), project.path(&format!("data/profiles/{id}.json"))).unwrap();
}

fn script(release: &str) -> String {
    format!("#!ipxe\nkernel flatcar/{release}/{KERNEL} quiet\ninitrd flatcar/{release}/{INITRD}\nboot\n")
}

fn cached_files(project: &Project) -> String {
    sh(&format!("find '{}' -type f ! -name .lock", project.path("data/flatcar").display())).stdout
}

#[test]
fn a_release_is_fetched_once_when_its_profile_arrives_and_machines_wait_for_it() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    mirror.publish(RELEASE);
    mirror.run(&format!("touch {RELEASE}/{DISK}.stall"));
    let mut server = mirror.boot_server(&project, &[]);
    add_profile(&project, "install", "stable/amd64-usr/current");
    add_profile(&project, "pinned", RELEASE);
    eventually("the disk image is asked for", || mirror.requests().contains(&format!("{RELEASE}/{DISK}")));

    for _ in 0..5 {
        let wait = server.fetch(BOOT);
        assert!(wait.contains("echo kprov: fetching Flatcar stable") && !wait.contains("\nkernel"), "{wait}");
        assert!(wait.ends_with(&format!("chain --replace --autofree {}\n", &BOOT[1..])), "{wait}");
        for image in [KERNEL, DISK] {
            assert_eq!(server.get(&format!("/flatcar/{RELEASE}/{image}")).status, 503);
            assert_eq!(server.get(&format!("/flatcar/.download/{image}")).status, 404);
        }
    }
    assert!(server.fetch("/last-fetch?mac=52:54:00:aa:00:01").contains("\nfetching Flatcar stable"));

    mirror.run(&format!("rm {RELEASE}/{DISK}.stall"));
    eventually("the machine may boot", || server.fetch(BOOT) == script(RELEASE));
    server.process.wait_until_it_says("Flatcar stable 4230.2.3 for amd64 is verified and cached");
    for image in [KERNEL, INITRD, DISK] {
        let path = format!("{RELEASE}/{image}");
        assert_eq!(server.fetch(&format!("/flatcar/{path}")), path);
        assert_eq!(mirror.requests().iter().filter(|asked| **asked == path).count(), 1);
    }
    // What flatcar-install asks for.
    assert_eq!(server.fetch("/flatcar/stable/amd64-usr/current/version.txt"), "FLATCAR_VERSION=4230.2.3\n");
    assert_eq!(server.request(&format!("HEAD /flatcar/{RELEASE}/{DISK}.sig HTTP/1.0\r\n\r\n")).status, 200);
    let url = format!("http://{}/flatcar/{RELEASE}/{DISK}.sig", server.http);
    mirror.run(&format!("curl -fsS --noproxy '*' {url} | $gpg --verify - {RELEASE}/{DISK}"));
}

#[test]
fn requests_fetch_nothing_that_no_profile_names() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    let named = "beta/arm64-usr/4300.1.0";
    mirror.publish(RELEASE);
    mirror.publish(named);
    mirror.run(&format!("mv {named}/{KERNEL}.sig {named}/flatcar_production_image.vmlinuz.sig"));
    add_profile(&project, "install", named);
    let server = mirror.boot_server(&project, &[]);
    eventually("the machine may boot", || server.fetch(BOOT) == script(named));

    let before = mirror.requests();
    for path in [
        format!("{RELEASE}/{KERNEL}"),
        format!("beta/arm64-usr/current/{KERNEL}"),
        format!("{named}/flatcar_production_qemu_image.img"),
        format!("{named}/.."),
        format!("{named}/../../../../groups/any.json"),
        ".lock".into(),
    ] {
        assert_eq!(server.get(&format!("/flatcar/{path}")).status, 404, "{path}");
    }
    assert_eq!(mirror.requests(), before);
}

#[test]
fn a_release_that_fails_any_check_is_neither_served_nor_cached() {
    let other_key = "$gpg --quick-gen-key stranger ed25519 sign never";
    let sign_as_other = format!("$gpg --local-user stranger --detach-sign {RELEASE}/{DISK}");
    let revoke = "printf 'key 1\\nrevkey\\ny\\n1\\n\\ny\\nsave\\n' | $gpg --command-fd 0 --edit-key builder";
    let export = "$gpg --armor --export >key.asc";
    for (fault, message) in [
        (format!("echo >>{RELEASE}/{KERNEL}"), "pxe.vmlinuz does not match its signature"),
        (format!("echo >>{RELEASE}/{INITRD}"), "cpio.gz does not match its signature"),
        (format!("echo >>{RELEASE}/{DISK}"), "bin.bz2 does not match its signature"),
        (format!("echo '<html>' >{RELEASE}/{DISK}.sig"), "the signature of flatcar_production_image.bin.bz2 cannot"),
        (format!("rm {RELEASE}/{DISK}.sig"), "bz2.sig: 404 Not Found; check os.channel"),
        (format!("touch {RELEASE}/{DISK}.cut"), "cannot download http://127.0.0.1:"),
        (format!("rm {RELEASE}/{DISK}"), "-flatcar-mirror, which sets that URL"),
        (format!("head -c 2000000 /dev/zero >{RELEASE}/{DISK}.sig"), "it is larger than 1 MiB"),
        (format!("echo FLATCAR_VERSION=../1.2.3 >{RELEASE}/version.txt"), "gives no FLATCAR_VERSION"),
        (format!("{other_key}; {sign_as_other}"), "is not signed by the trusted key"),
        (format!("{other_key}; {sign_as_other}; {export}"), "is not signed by the trusted key"),
        (format!("{other_key}; $gpg --export stranger >key.asc"), "the signing key is not the OpenPGP key"),
        (format!("{revoke}; {export}"), "is signed by a revoked key"),
    ] {
        let (mirror, project) = (FlatcarMirror::start(), project());
        mirror.publish(RELEASE);
        mirror.run(&fault);
        add_profile(&project, "install", "stable/amd64-usr/current");
        let mut server = mirror.boot_server(&project, &[]);
        server.process.wait_until_it_says("cannot fetch Flatcar stable current for amd64");
        assert_eq!(cached_files(&project), "", "{fault}");
        let console = server.fetch(BOOT);
        assert!(console.contains(message) && !console.contains("\nkernel"), "{fault}: {console}");
        assert_eq!(server.get(&format!("/flatcar/stable/amd64-usr/current/{KERNEL}")).status, 503);
    }
}

#[test]
fn a_subkey_that_has_expired_since_it_signed_counts_unless_it_is_revoked() {
    let mirror = FlatcarMirror::start();
    mirror.publish(RELEASE);
    mirror.run(&format!(
        "$gpg --faked-system-time 20210101T000000 --quick-add-key {} ed25519 sign 1y
        $gpg --faked-system-time 20210601T000000 --local-user builder --detach-sign {RELEASE}/{DISK}
        $gpg --armor --export >key.asc",
        mirror.fingerprint
    ));
    let revoke = "printf 'key 2\\nrevkey\\ny\\n1\\n\\ny\\nsave\\n' | $gpg --command-fd 0 --edit-key builder
        $gpg --armor --export >key.asc";
    for (change, outcome) in [("", "is verified and cached"), (revoke, "bin.bz2 is signed by a revoked key")] {
        let project = project();
        mirror.run(change);
        add_profile(&project, "install", RELEASE);
        mirror.boot_server(&project, &[]).process.wait_until_it_says(outcome);
    }
}

#[test]
fn a_waiting_machine_boots_once_the_mirror_is_mended_or_the_server_restarted() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    add_profile(&project, "install", RELEASE);
    let mut server = mirror.boot_server(&project, &[]);
    server.process.wait_until_it_says("404 Not Found");
    mirror.publish(RELEASE);
    mirror.run(&format!("touch {RELEASE}/{DISK}.stall"));
    eventually("it tries again", || server.fetch(BOOT).contains(&format!("{DISK}, 0 of 0 MiB")));

    drop(server);
    mirror.run(&format!("rm {RELEASE}/{DISK}.stall"));
    let server = mirror.boot_server(&project, &[]);
    eventually("the machine may boot", || server.fetch(BOOT) == script(RELEASE));
    assert_eq!(server.fetch(&format!("/flatcar/{RELEASE}/{DISK}")), format!("{RELEASE}/{DISK}"));
    assert_eq!(cached_files(&project).lines().count(), 7);
}

#[test]
fn current_follows_the_mirror_outlasts_it_and_leaves_no_pile_of_releases() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    let release = |patch| format!("stable/amd64-usr/4230.2.{patch}");
    add_profile(&project, "install", "stable/amd64-usr/current");
    add_profile(&project, "pinned", &release(1));
    for patch in 1..=4 {
        mirror.publish(&release(patch));
        let server = mirror.boot_server(&project, &[]);
        eventually("the machine may boot", || server.fetch(BOOT) == script(&release(patch)));
    }
    let kept = [1, 2, 3, 4].map(|patch| project.path(&format!("data/flatcar/{}", release(patch))).exists());
    assert_eq!(kept, [true, false, true, true]);

    mirror.run("rm -r stable");
    let mut server = mirror.boot_server(&project, &[]);
    server.process.wait_until_it_says("still serving Flatcar stable 4230.2.4");
    assert_eq!(server.fetch(BOOT), script(&release(4)));
}

#[test]
fn a_stalled_download_holds_up_no_other_release_and_no_machine_that_has_an_earlier_one() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    let (stalled, other) = ("stable/amd64-usr/4230.2.4", "stable/amd64-usr/4100.0.0");
    mirror.publish(other);
    mirror.publish(RELEASE);
    add_profile(&project, "install", "stable/amd64-usr/current");
    mirror.boot_server(&project, &[]).process.wait_until_it_says("is verified and cached");

    mirror.publish(stalled);
    mirror.run(&format!("touch {stalled}/{DISK}.stall"));
    let mut server = mirror.boot_server(&project, &[]);
    eventually("the download stalls", || mirror.requests().contains(&format!("{stalled}/{DISK}")));
    add_profile(&project, "other", other);
    server.process.wait_until_it_says("4100.0.0 for amd64 is verified and cached");
    eventually("the machine may boot", || server.fetch(BOOT) == script(RELEASE));
    assert!(!server.process.printed().contains("cannot fetch"));

    mirror.run(&format!("rm {stalled}/{DISK}.stall"));
    eventually("machines get the new release", || server.fetch(BOOT) == script(stalled));
}

#[test]
fn no_release_is_pruned_while_a_profile_cannot_be_read() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    add_profile(&project, "install", "stable/amd64-usr/current");
    project.write("data/profiles/pinned.json", "{");
    for patch in 1..=3 {
        mirror.publish(&format!("stable/amd64-usr/4230.2.{patch}"));
        let mut server = mirror.boot_server(&project, &[]);
        server.process.wait_until_it_says("profiles/pinned.json: its JSON is damaged");
        server.process.wait_until_it_says("is verified and cached");
        assert_eq!(server.get(&format!("/flatcar/beta/amd64-usr/current/{KERNEL}")).status, 503);
    }
    assert!(project.path("data/flatcar/stable/amd64-usr/4230.2.1").exists());
}

#[test]
fn mistakes_in_the_setup_name_their_remedy() {
    let (mirror, project) = (FlatcarMirror::start(), project());
    mirror.publish(RELEASE);
    let key = fs::read_to_string(mirror.path("key.asc")).unwrap();
    project.write("key.asc", format!("\u{feff}{}", key.replace('\n', "\r\n")));
    for (flags, message) in [
        (&["-flatcar-mirror", "mirror.test"][..], "-flatcar-mirror must be a URL"),
        (&["-flatcar-key", "absent.asc"], "there is no file absent.asc"),
        (&["-flatcar-key", "key.asc", "-flatcar-fingerprint", "0593B34A"], "40 hex digits"),
    ] {
        let run = project.run(&[&["serve", "-data-dir", "data", "-address", "127.0.0.1:0"], flags].concat()).fails();
        run.says(message);
    }

    add_profile(&project, "install", RELEASE);
    let url = format!("{}/stable/", mirror.url.replace("//", "//user:hunter22@"));
    let flags = ["-flatcar-mirror", &url, "-flatcar-key", "key.asc"];
    let pinned = "is not the OpenPGP key F88CFEDEFF29A5B4D9523864E25D9AED0593B34A";
    BootServer::start(&project, &flags).process.wait_until_it_says(pinned);

    let fingerprint = format!(" {} ", mirror.fingerprint.to_lowercase());
    let flags = [&flags[..], &["-flatcar-fingerprint", &fingerprint]].concat();
    add_profile(&project, "absent", "stable/amd64-usr/1.2.3");
    let mut server = BootServer::start(&project, &flags);
    server.process.wait_until_it_says("is verified and cached");
    server.process.wait_until_it_says("404 Not Found");
    assert!(!server.process.printed().contains("hunter22"));
    drop(server);

    let project = project.env("PATH", "/nonexistent");
    BootServer::start(&project, &flags).process.wait_until_it_says("install GnuPG on the boot server");
    let direct = BootServer::start(&project, &["-no-flatcar-cache"]).fetch(BOOT);
    assert!(direct.contains("kernel https://stable.release.flatcar-linux.net/amd64-usr/4230.2.3/"), "{direct}");
}
