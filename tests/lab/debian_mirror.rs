//! The mirror that the node image's packages come from.

use crate::support::*;

#[test]
#[ignore = "needs root and debootstrap; run tests/run"]
fn its_login_reaches_the_mirror_and_no_process_arguments() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://m%40e:open-sesame%20%22%5C$x%off@{}/debian", listener.local_addr().unwrap());
    let login = format!("Authorization: Basic {}", BASE64_STANDARD.encode(r#"m@e:open-sesame "\$x%off"#));
    let arguments = Arc::new(Mutex::new(String::new()));
    let seen = arguments.clone();
    accept_all(listener, move |mut stream| {
        if !read_head(BufReader::new(&stream)).contains(&login) {
            return stream.write_all(reply(401, "").replacen("\r\n", "\r\nwww-authenticate: Basic\r\n", 1).as_bytes());
        }
        *seen.lock() += &sh("ps -eww -o args").ok().stdout;
        stream.write_all(reply(404, "").as_bytes())
    });

    let work = TempDir::new().unwrap();
    let script = r#". scripts/lib/common.sh; . scripts/lib/debian.sh; bootstrap_debian bookworm "$work/root""#;
    let mut bash = Command::new("bash");
    bash.args(["-euc", script]).current_dir(checkout()).env("work", work.path()).env("arch", "amd64");
    bash.env("KPROV_DEBIAN_MIRROR", mirror).env("no_proxy", "127.0.0.1");
    Run::from(bash.output().unwrap()).fails().says("Failed getting release file").never_says("open-sesame");
    let arguments = arguments.lock();
    assert!(arguments.contains("debootstrap bookworm") && !arguments.contains("open-sesame"), "{arguments}");
}
