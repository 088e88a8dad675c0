//! State in S3 (moto and MinIO) and PostgreSQL, and on a full disk.

use std::process::Child;

use crate::support::*;

/// Each test has a network of its own, so any port is free.
pub const PORT: u16 = 5000;

pub struct Server {
    process: Child,
    dir: TempDir,
    _network: Isolation,
}

impl Server {
    /// `script` ends by executing the server, and `ready` succeeds once it can be used.
    fn start(script: &str, ready: &str) -> Server {
        let (network, dir) = (isolate(), TempDir::new().unwrap());
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
        let log = fs::File::create(dir.path().join("log")).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&dir).stdout(Stdio::null()).stderr(log);
        let (log, process) = (dir.path().join("log"), shell.spawn().unwrap());
        let mut server = Server { process, dir, _network: network };
        eventually("the server is ready", || {
            assert!(server.process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            TcpStream::connect(("127.0.0.1", PORT)).is_ok() && sh(ready).code == Some(0)
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        sh(&format!("kill -s INT {}", self.process.id()));
        let _ = self.process.wait();
    }
}

pub fn moto() -> Server {
    let script = format!("exec env --default-signal=INT moto_server -H 127.0.0.1 -p {PORT}");
    Server::start(&script, &format!("curl -sf --noproxy '*' -X PUT http://127.0.0.1:{PORT}/states"))
}

/// A real server, which checks signatures. Its bucket has Object Lock, with a retention for every object.
fn minio() -> Server {
    let script = format!(
        "export MINIO_ROOT_USER=test MINIO_ROOT_PASSWORD=testtest MINIO_BROWSER=off MINIO_UPDATE=off HOME=$PWD
        exec env --default-signal=INT minio server --address 127.0.0.1:{PORT} data"
    );
    let server = Server::start(&script, &s3_call("", "-X PUT -H x-amz-bucket-object-lock-enabled:true"));
    let rule = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
                <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";
    sh(&s3_call("?object-lock=", &format!("-X PUT -d '{rule}'"))).ok();
    server
}

const EMPTY_OBJECT: &str = "-X PUT -H 'content-md5: 1B2M2Y8AsgTpgAmY7PhCfg==' -d ''";

/// The command that calls the bucket.
fn s3_call(target: &str, options: &str) -> String {
    let signing = "-u test:testtest --aws-sigv4 aws:amz:us-east-1:s3 -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
    format!("curl -sS --fail-with-body --noproxy '*' {signing} {options} 'http://127.0.0.1:{PORT}/states{target}'")
}

pub fn s3_at(port: u16, lease: &str) -> String {
    format!(
        "backend \"s3\" {{\nbucket = \"states\"\nkey = \"lab/a b&c+é\"\nregion = \"us-east-1\"\nlease = \"{lease}\"\n\
         endpoints = {{ s3 = \"http://127.0.0.1:{port}\" }}\naccess_key = \"test\"\nsecret_key = \"testtest\"\n}}"
    )
}

fn s3(lease: &str) -> String {
    s3_at(PORT, lease)
}

/// As targets for `s3_call`.
fn s3_keys() -> impl Iterator<Item = String> {
    let listing = sh(&s3_call("?list-type=2", "")).ok().stdout;
    each(&listing, "Key").into_iter().map(|key| format!("/{}", key.replace("a b&amp;c+é", "a%20b%26c%2B%C3%A9")))
}

fn s3_contents() -> String {
    s3_keys().map(|key| sh(&s3_call(&key, "")).ok().stdout).collect()
}

fn s3_delete(which: fn(&String) -> bool) {
    s3_keys().filter(which).for_each(|key| drop(sh(&s3_call(&key, "-X DELETE")).ok()));
}

fn s3_lose_state(_: &Project) {
    s3_delete(|key| !key.contains(".history/"));
}

fn s3_lose_journal(_: &Project) {
    s3_delete(|key| key.contains(".parts/") && !key.ends_with("_00000000"));
}

/// It accepts TLS, with a certificate for `localhost` in `server.crt`.
fn postgres() -> Server {
    let script = format!(
        "bin=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1)
        as='setpriv --reuid=postgres --regid=postgres --clear-groups'
        $as $bin/initdb --no-sync --auth=trust --locale=C data
        $as openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \\
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \\
            -keyout data/server.key -out data/server.crt
        exec $as $bin/postgres -D data -p {PORT} -k '' -h 127.0.0.1 -l -F"
    );
    Server::start(&script, &format!("pg_isready -h 127.0.0.1 -p {PORT}"))
}

fn pg_at(port: u16, lease: &str) -> String {
    let connection = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
    format!("backend \"pg\" {{\nconn_str = \"{connection}\"\nschema_name = \"a\\\"@b\"\nlease = \"{lease}\"\n}}")
}

fn pg(lease: &str) -> String {
    pg_at(PORT, lease)
}

fn pg_contents() -> String {
    let dump = format!("PGOPTIONS='-c bytea_output=escape' pg_dump -h 127.0.0.1 -p {PORT} -U postgres");
    sh(&dump).ok().stdout
}

fn sql(statement: &str) {
    let table = statement.replace('@', "\"a\"\"@b\"");
    sh(&format!("psql -h 127.0.0.1 -p {PORT} -U postgres -v ON_ERROR_STOP=1 -c '{table}'")).ok();
}

fn pg_lose_state(_: &Project) {
    sql("DELETE FROM @.kprov_states");
}

fn pg_lose_journal(_: &Project) {
    sql("DELETE FROM @.kprov_journal");
}

/// One test for each `name: check;`, which runs while the server does.
macro_rules! with_server {
    ($server:ident; $($name:ident: $check:expr;)*) => {$(
        #[test]
        #[ignore = "needs root and the backend's server; run tests/run"]
        fn $name() {
            let _server = $server();
            $check;
        }
    )*};
}

macro_rules! backend_tests {
    ($module:ident, $server:ident, $backend:ident, $backend_at:ident, $contents:ident, $state:ident, $journal:ident) => {
        mod $module {
            use super::*;

            with_server! {
                $server;
                survives_being_killed: backends::survives_being_killed(&$backend("2s"), |_| {});
                has_one_writer: backends::one_of_eight_writes_at_a_time(&$backend("5m"));
                is_fenced_when_its_lease_runs_out: backends::fences_off_a_lost_lock(&$backend("5s"), |_| {});
                is_fenced_by_force_unlock: backends::fences_off_a_lost_lock(&$backend("1h"), force_unlock);
                renews_its_lease: backends::renews_its_lease(&$backend("5s"));
                keeps_secrets: backends::keeps_secrets(&$backend("5m"), $contents);
                survives_lost_replies:
                    backends::survives_lost_replies(PORT, |n| n > 10 && n % 7 == 0, |port| $backend_at(port, "5m"));
                survives_losing_its_state: losses::survives_losing_its_state(&$backend("5m"), $state);
                needs_its_journal: losses::needs_its_journal(&$backend("5m"), $journal);
                keeps_another_lineage: losses::keeps_another_lineage(&$backend("5m"));
                has_workspaces: backends::keeps_workspaces_apart(&$backend("5m"));
                can_be_moved: backends::takes_a_moved_state(&$backend("5m"));
            }
        }
    };
}

backend_tests!(in_s3, moto, s3, s3_at, s3_contents, s3_lose_state, s3_lose_journal);
backend_tests!(in_minio, minio, s3, s3_at, s3_contents, s3_lose_state, s3_lose_journal);
backend_tests!(in_postgres, postgres, pg, pg_at, pg_contents, pg_lose_state, pg_lose_journal);

/// OpenTofu writes two workspaces with a backend of this kind, and kprov reads their outputs with the same settings.
fn reads_opentofus_outputs(kind: &str, settings: &str) {
    let output = "output \"name\" { value = \"in ${terraform.workspace}\" }";
    let theirs = Project::new(&format!("terraform {{\nbackend \"{kind}\" {{\n{settings}\n}}\n}}\n{output}"));
    theirs.tofu(&["init"]).ok();
    for workspace in ["default", "prod"] {
        theirs.tofu(&["workspace", "select", "-or-create", workspace]).ok();
        theirs.tofu(&APPLY).ok();
        let reader = format!(
            "data \"terraform_remote_state\" \"a\" {{\nbackend = \"{kind}\"\nworkspace = \"{workspace}\"\n\
             config = {{\n{settings}\n}}\n}}\noutput \"seen\" {{ value = data.terraform_remote_state.a.outputs.name }}"
        );
        Project::new(&reader).plan().says(&format!("in {workspace}"));
    }
}

with_server! {
    moto;
    opentofus_outputs_are_read_from_s3: reads_opentofus_outputs("s3", &format!(
        "bucket = \"states\"\nkey = \"net\"\nregion = \"us-east-1\"\naccess_key = \"test\"\nsecret_key = \"test\"\n\
         endpoints = {{ s3 = \"http://127.0.0.1:{PORT}\" }}\nuse_path_style = true\nskip_credentials_validation = true\n\
         skip_requesting_account_id = true\nskip_metadata_api_check = true"
    ));
}

with_server! {
    postgres;
    opentofus_outputs_are_read_from_postgres: reads_opentofus_outputs("pg", &format!(
        "conn_str = \"postgres://postgres@127.0.0.1:{PORT}/postgres?sslmode=disable\""
    ));
}

#[test]
#[ignore = "needs root and MinIO; run tests/run"]
fn a_first_run_outlives_the_loss_of_its_s3_head() {
    let _server = minio();
    for (key, accident) in [("deleted", "-X DELETE"), ("emptied", EMPTY_OBJECT)] {
        let project = backends::project(&s3("5m").replace("lab/a b&c+é", key));
        losses::kill_an_apply(&project);
        sh(&s3_call(&format!("/{key}"), accident)).ok();
        project.apply_fails().says("no longer points to");
        project.run(&["state", "recover"]).ok();
        project.destroy();
        assert_eq!(files_made(&project), 0);
    }
}

#[test]
#[ignore = "needs root and MinIO; run tests/run"]
fn a_ruined_s3_head_is_replaced_only_where_a_state_has_been() {
    let _server = minio();
    let ruin = |key: &str| drop(sh(&s3_call(key, EMPTY_OBJECT)).ok());
    losses::survives_losing_its_state(&s3("5m").replace("lab/a b&c+é", "k"), |project| {
        s3_lose_state(project);
        ruin("/k");
    });
    ruin("/other");
    backends::project(&s3("5m").replace("lab/a b&c+é", "other")).run(&["state", "new"]).fails().says("ends early");
}

#[test]
#[ignore = "needs root and MinIO; run tests/run"]
fn a_real_server_refuses_a_wrong_key() {
    let _server = minio();
    backends::project(&s3("5m").replace("testtest", "mistaken")).plan_fails().says("SignatureDoesNotMatch");
}

#[test]
#[ignore = "needs root and PostgreSQL; run tests/run"]
fn a_dropped_table_is_made_again() {
    let _server = postgres();
    let project = backends::project(&pg("5m"));
    project.apply();
    sql("DROP TABLE @.kprov_journal");
    project.try_apply(&["-var=each=3"]).ok().says("2 added");
    sql("DROP TABLE @.kprov_states");
    project.apply_fails().says("is gone");
    project.run(&["state", "recover"]).ok().says("with 6 objects");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_missing_bucket_is_not_an_empty_state() {
    let _server = moto();
    let project = backends::project(&s3("5m").replace("\"states\"", "\"absent\""));
    project.run(&["plan", "-lock=false"]).fails().says("NoSuchBucket");
}

#[test]
#[ignore = "needs root and moto; run tests/run"]
fn a_version_1_s3_state_loads() {
    let _server = moto();
    let project = backends::project(&s3("5m").replace("lab/a b&c+é", "old"));
    sh(&format!(
        "cd '{}/tests/fixtures/state'
        put() {{ curl -sf --noproxy '*' -X PUT -H content-type:text/plain --data-binary @- http://127.0.0.1:{PORT}/states/$1; }}
        put old <s3-head-1.json
        put old.parts/0000000002_0b6f3c1e-5d0a-4f43-9d55-1c1f6f0a7e11_00000000 <snapshot-1.json
        head -n 1 journal-1 | put old.parts/0000000002_7a1d2c44-83b9-4e0c-b1a7-52e9d3f4c622_00000001",
        checkout().display()
    ))
    .ok();
    project.run(&["state", "list"]).ok().says("terraform_data.first").says("terraform_data.third");
}

#[test]
#[ignore = "needs root and PostgreSQL; run tests/run"]
fn postgres_is_verified_by_default() {
    let server = postgres();
    let project =
        backends::project(&format!("backend \"pg\" {{ conn_str = \"postgres://postgres@localhost:{PORT}\" }}"));
    project.plan_fails().says("certificate");
    project.env("PGSSLROOTCERT", server.dir.path().join("data/server.crt").to_str().unwrap()).apply();
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_full_disk_loses_nothing() {
    // Each file waits for the one before, so the disk fills while some exist and some don't.
    let file = |i: usize| {
        let content = i.checked_sub(1).map_or("\"first\"".into(), |before| format!("local_file.f{before}.id"));
        format!("resource \"local_file\" \"f{i}\" {{\nfilename = \"out/{i}\"\ncontent = {content}\n}}\n")
    };
    let project = Project::new(&(0..150).map(file).collect::<String>());
    project.write("backend.tf", "terraform {\nbackend \"local\" { path = \"small/kprov.state\" }\n}");
    // The mount lives only as long as this script's namespace.
    let script = r#"
        mkdir small && mount -t tmpfs -o size=64k none small
        "$0" apply -auto-approve >/dev/null && exit 9
        echo "made $(ls out | wc -l)"
        mount -o remount,size=32m small
        "$0" destroy -auto-approve >/dev/null
    "#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, env!("CARGO_BIN_EXE_kprov")]).current_dir(project.dir());
    Run::from(command.output().unwrap()).ok().says("No space left on device").never_says("made 0");
    assert_eq!(files_made(&project), 0);
}
