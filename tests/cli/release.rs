//! The release archive, packed around the binary under test and installed outside the checkout.

use crate::support::*;

fn script(name: &str, arguments: &[&str]) -> Run {
    Command::new(checkout().join("scripts").join(name)).args(arguments).output().unwrap().into()
}

#[test]
fn a_kprov_from_the_archive_runs_its_examples() {
    let out = tempfile::TempDir::with_prefix("kprov release ").unwrap();
    let packing = ["--binary", env!("CARGO_BIN_EXE_kprov"), "--out", out.path().to_str().unwrap()];
    let archive = script("release", &packing).ok().stdout.trim_end().to_owned();
    assert!(archive.contains(concat!("/kprov-", env!("CARGO_PKG_VERSION"), "-linux-")), "{archive}");
    assert_eq!(archive.ends_with("-no-aws.tar.gz"), !cfg!(feature = "aws"));

    let listing = Run::from(Command::new("tar").args(["-tf", &archive]).output().unwrap()).ok();
    let files = [
        "man/man1/kprov.1",
        "bash-completion/completions/kprov",
        "fish/vendor_completions.d/kprov.fish",
        "zsh/site-functions/_kprov",
        "doc/kprov/LICENSE",
        "doc/kprov/docs/reference/README.md",
        "kprov/scripts/prepare-lab",
    ];
    listing.says_all(files.map(|file| format!("/share/{file}\n"))).never_says("kprov.state");
    script("check-install", &["--archive", &archive]).ok().says("example vsphere").says("The installed kprov works");

    fs::write(&archive, "damaged").unwrap();
    script("check-install", &["--archive", &archive]).fails().says("does not match its checksum");
}
