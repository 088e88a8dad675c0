//! Seeded damage to the files that kprov reads back. Each is read or refused; none panics.
//!
//! For a longer run, set `KPROV_FUZZ_ROUNDS`, and `KPROV_FUZZ_SEED` for other inputs.

use std::mem::discriminant;

use fastrand::Rng;
use kprov_ignition as ignition;
use kprov_planner::{Engine, Mode, Options, SavedPlan};
use kprov_state::{Keys, PlanFile, State};

use crate::support::*;

/// The value and everything inside it.
fn parts(json: &Value) -> Vec<&Value> {
    let items = json.as_array().into_iter().flatten();
    let members = json.as_object().into_iter().flat_map(|members| members.values());
    items.chain(members).flat_map(parts).chain([json]).collect()
}

/// Removes or repeats one part, or replaces it by something odd or by one of `others`. The result is still JSON.
fn mutate(json: &mut Value, others: &[&Value], random: &mut Rng) {
    let (deeper, action) = (random.u8(..8) > 0, random.u8(..3));
    match json {
        Value::Array(items) if !items.is_empty() && (deeper || action > 0) => {
            let at = random.usize(..items.len());
            match (deeper, action) {
                (true, _) => mutate(&mut items[at], others, random),
                (_, 1) => drop(items.remove(at)),
                _ => items.push(items[at].clone()),
            }
        }
        Value::Object(members) if !members.is_empty() && (deeper || action > 0) => {
            let name = random.choice(members.keys().cloned().collect::<Vec<_>>()).unwrap();
            if deeper { mutate(&mut members[&name], others, random) } else { drop(members.remove(&name)) }
        }
        _ if action > 0 => {
            let alike = others.iter().filter(|other| discriminant(**other) == discriminant(json));
            *json = random.choice(alike.collect::<Vec<_>>()).map_or(Value::Null, |other| (*other).clone());
        }
        _ => {
            let odd = json!([null, true, -1, 1e300, u64::MAX, "", "é[", "a.b[0]", [], {}, [[]], { "": null }]);
            *json = random.choice(odd.as_array().unwrap()).unwrap().clone();
        }
    }
}

/// Feeds damaged copies to `read`, which says whether it accepted them.
fn fuzz(original: &str, mut read: impl FnMut(&[u8]) -> bool) {
    assert!(read(original.as_bytes()));
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (rounds, mut random) = (setting("KPROV_FUZZ_ROUNDS", 150), Rng::with_seed(setting("KPROV_FUZZ_SEED", 1)));
    let json: Value = serde_json::from_str(original).unwrap();
    let others = parts(&json);
    let damage = |round| {
        let mut json = json.clone();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut json, &others, &mut random));
        let mut bytes = json.to_string().into_bytes();
        let at = random.usize(..bytes.len());
        match round % 10 {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.u8(..),
            _ => {}
        }
        bytes
    };
    let mut survive = |bytes: &[u8]| {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(bytes)));
        outcome.unwrap_or_else(|_| panic!("failed on {}", String::from_utf8_lossy(bytes)))
    };
    let refused = (0..rounds).map(damage).filter(|bytes| !survive(bytes)).count();
    assert!(refused as u64 >= rounds / 10, "only {refused} were refused");
}

fn pki(runtime: &tokio::runtime::Runtime) -> (Project, Engine) {
    let project = Project::copy_of("tests/workloads/pki");
    project.write("pki_override.tf", include_str!("../oracle/pki_override.tf"));
    let engine = Engine::for_expressions(project.dir().into(), kprov_cluster::registry(), runtime.handle().clone());
    (project, engine.unwrap())
}

/// What was read must also be safe to plan from, though the plan may fail.
fn plan(engine: &Engine, state: &State) {
    for mode in [Mode::default(), Mode::Destroy] {
        drop(engine.plan(state, &Options { mode, skip_refresh: true, ..Options::default() }));
    }
}

#[test]
fn damaged_terraform_states() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_project, engine) = pki(&runtime);
    fuzz(include_str!("../oracle/pki.tfstate.json"), |bytes| {
        let mut state = State::default();
        let Ok(migration) = engine.migrate(&state, bytes) else { return false };
        migration.records.iter().for_each(|record| state.apply(record));
        plan(&engine, &state);
        true
    });
}

#[test]
fn damaged_snapshots_and_plans() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (project, engine) = pki(&runtime);
    project.apply();
    let snapshot = project.run(&["state", "pull"]).ok().stdout;
    let mut store = kprov_state::Store::open(project.dir(), "test").unwrap();
    fuzz(&snapshot, |bytes| store.import(bytes, &[]).map(|state| plan(&engine, &state)).is_ok());
    store.close().unwrap();

    project.run(&["plan", "-out=plan", "-replace=tls_private_key.ca"]).ok();
    let (file, state) = (project.read("plan"), project.state());
    fuzz(&file, |bytes| {
        project.write("plan", bytes);
        PlanFile::<SavedPlan>::read(&project.path("plan"), &Keys::from_environment().unwrap()).is_ok()
    });
    // The file's checksum stops damage before it reaches the planner's own record.
    let record = serde_json::from_str::<Value>(&file).unwrap()["content"]["plan"].to_string();
    fuzz(&record, |bytes| serde_json::from_slice(bytes).is_ok_and(|saved| engine.restore_plan(&saved, &state).is_ok()));
}

/// JSON is YAML, so this damages Butane's structure. Damage to its text is tested beside the translator.
#[test]
fn damaged_butane() {
    let unit = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";
    let butane = json!({
        "variant": "flatcar",
        "version": "1.1.0",
        "ignition": { "config": { "merge": [{ "inline": "{}" }] }, "timeouts": { "http_total": 5 } },
        "kernel_arguments": { "should_exist": ["quiet"] },
        "passwd": { "users": [{ "name": "core", "uid": 500, "ssh_authorized_keys_local": ["tree/keys"] }] },
        "storage": {
            "disks": [{ "device": "/dev/sdb", "partitions": [{ "label": "data", "number": 1, "size_mib": 64 }] }],
            "raid": [{ "name": "pair", "level": "raid1", "devices": ["/dev/sdc", "/dev/sdd"] }],
            "filesystems": [{ "device": "/dev/md/pair", "path": "/srv", "format": "xfs", "with_mount_unit": true }],
            "files": [
                { "path": "/etc/a", "mode": 420, "contents": { "inline": "a" }, "append": [{ "local": "tree/keys" }] },
                { "path": "/etc/b", "contents": { "source": "https://files.test/b", "compression": "gzip" } },
            ],
            "directories": [{ "path": "/etc/c", "user": { "name": "core" } }],
            "links": [{ "path": "/etc/d", "target": "/etc/a", "hard": false }],
            "trees": [{ "local": "tree", "path": "/opt" }],
        },
        "systemd": { "units": [
            { "name": "a.service", "enabled": true, "contents": unit, "dropins": [{ "name": "b.conf", "contents": unit }] },
        ] },
    });
    let (files, butane) = (Project::new(""), butane.to_string());
    files.write("tree/keys", "ssh-ed25519 AAAA\n");
    fuzz(&butane, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let configs = [
            ignition::translate(&text, &[], Some(files.dir())),
            ignition::translate(&butane, &[&text], Some(files.dir())),
        ];
        let accepted = configs.into_iter().flatten();
        accepted.inspect(|config| drop(ignition::validate(&config.json.to_string()).unwrap())).count() > 0
    });
}
