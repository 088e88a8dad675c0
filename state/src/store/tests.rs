use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use kprov_lang::{Type, Value};
use tempfile::TempDir;

use super::*;
use crate::{Address, Dependency, Intent, Locked, Object, ObjectKey, Unit, write_private};

fn address(name: &str) -> Address {
    format!("module.m[\"k\"].thing.{name}").parse().unwrap()
}

fn object(dependencies: Vec<Dependency>) -> Object {
    let unit = Unit { cluster: "lab".into(), name: "cp1".into(), group: "etcd".into(), order: 1, max_unavailable: 2 };
    let names = Value::set(Type::String, ["b", "a"].map(Value::from));
    let attributes = Value::object([("key", Value::from("hunter2").sensitive()), ("names", names)]);
    Object {
        dependencies,
        provides: vec!["host cp1".into()],
        unit: Some(Arc::new(unit)),
        pending: vec!["file /etc/x on cp1".into()],
        tainted: true,
        create_before_destroy: true,
        ..Object::new("aws.west".into(), attributes)
    }
}

fn put(name: &str) -> Record {
    Record::Put(address(name).into(), Arc::new(object(Vec::new())))
}

fn every_kind_of_record() -> Vec<Record> {
    let intent = Arc::new(Intent { key: "0123".into(), object: object(Vec::new()) });
    let deposed = ObjectKey { address: address("a"), deposed: Some("d1".into()) };
    vec![
        put("a"),
        put("gone"),
        Record::Barrier("inner".into(), [Dependency::Object(address("a"))].into()),
        Record::Barrier("outer".into(), [Dependency::Barrier("inner".into())].into()),
        Record::Put(deposed, Arc::new(object(vec![Dependency::Barrier("outer".into())]))),
        Record::Intend(address("open"), intent.clone()),
        Record::Intend(address("abandoned"), intent),
        Record::Abandon(address("abandoned")),
        Record::Remove(address("gone").into()),
        Record::Outputs([("token".into(), Value::from("hunter2").sensitive())].into()),
    ]
}

/// A directory as a run leaves it that dies after three commits, and its journal.
fn crashed() -> (TempDir, Vec<u8>) {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path(), "apply").unwrap();
    ["a", "b", "c"].iter().for_each(|name| store.commit(&[put(name)]).unwrap());
    let journal = fs::read(dir.path().join("kprov.state.journal")).unwrap();
    (dir, journal)
}

fn with_journal(dir: &TempDir, journal: &[u8]) -> Result<State> {
    fs::write(dir.path().join("kprov.state.journal"), journal).unwrap();
    read(dir.path())
}

#[test]
fn the_journal_and_the_snapshot_both_hold_everything() {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path(), "apply").unwrap();
    store.commit(&every_kind_of_record()).unwrap();
    let expected = store.state().clone();
    assert_eq!(read(dir.path()).unwrap(), expected);
    for name in ["kprov.state", "kprov.state.journal"] {
        assert_eq!(fs::metadata(dir.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }

    store.commit(&[Record::Barrier("unused".into(), [].into())]).unwrap();
    store.close().unwrap();
    let state = read(dir.path()).unwrap();
    assert_eq!(state, State { serial: 2, ..expected });
    assert!(state.outputs["token"].marks().sensitive);
    assert!(!dir.path().join("kprov.state.journal").exists());
}

#[test]
fn a_run_without_commits_leaves_no_file() {
    let dir = TempDir::new().unwrap();
    Store::open(dir.path(), "plan").unwrap().close().unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

/// As it would be if each cut were a crash, which leaves a head that promises no more than is there.
fn unpromised(journal: &[u8]) -> Vec<u8> {
    let head = journal::head(0);
    [&head, &journal[head.len()..]].concat()
}

#[test]
fn a_journal_that_is_cut_short_later_is_refused_and_recovered() {
    let (dir, journal) = crashed();
    assert!((0..journal.len()).all(|length| with_journal(&dir, &journal[..length]).is_err()));
    let two_entries = journal.iter().rposition(|b| *b == 0x1e).unwrap();
    assert!(format!("{:#}", with_journal(&dir, &journal[..two_entries]).unwrap_err()).contains("cut short"));
    let store = Store::locked(dir.path(), &Location::default(), Keys::default(), Condition::Damaged, "", |_| false);
    assert_eq!(store.unwrap().recover(&|_, _| Ok(())).unwrap().losses, ["what was recorded after serial 2 is lost"]);
    assert_eq!(read(dir.path()).unwrap().objects.len(), 2);
}

#[test]
fn a_journal_torn_anywhere_keeps_its_whole_commits() {
    let (dir, journal) = crashed();
    let journal = unpromised(&journal);
    for length in 0..=journal.len() {
        let whole = journal[..length].iter().filter(|b| **b == b'\n').count().saturating_sub(1);
        // The snapshot names the journal only once its first entry is durable.
        let objects = with_journal(&dir, &journal[..length]).ok().map(|state| state.objects.len());
        assert_eq!(objects, Some(whole).filter(|whole| *whole > 0));
    }
}

#[test]
fn a_commit_after_a_torn_tail_is_not_lost_behind_it() {
    let (dir, journal) = crashed();
    with_journal(&dir, &unpromised(&journal)[..journal.len() - 9]).unwrap();
    Store::open(dir.path(), "apply").unwrap().commit(&[put("d")]).unwrap();
    let names: Vec<_> = read(dir.path()).unwrap().objects.keys().map(|key| key.address.name.to_string()).collect();
    assert_eq!(names, ["a", "b", "d"]);
}

#[test]
fn damage_to_any_commit_is_an_error_but_a_hole_in_the_last_is_a_crash() {
    let (dir, journal) = crashed();
    let mut journal = unpromised(&journal);
    let end = journal.len() - 1;
    for at in journal::head(0).len()..end {
        let mut damaged = journal.clone();
        damaged[at] ^= 0x01;
        assert!(with_journal(&dir, &damaged).is_err(), "byte {at}");
    }
    journal[end - 20..end - 10].fill(0);
    assert_eq!(with_journal(&dir, &journal).unwrap().objects.len(), 2);
}

#[test]
fn recovery_loses_at_most_the_entry_that_is_damaged() {
    let (dir, journal) = crashed();
    let snapshot = fs::read(dir.path().join("kprov.state")).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let first = journal::head(0).len();
    let marks = (first..journal.len()).filter(|at| journal[*at] < b' ');
    for at in marks.chain((0..40).map(|_| random.usize(first..journal.len()))) {
        let (dir, mut damaged) = (TempDir::new().unwrap(), journal.clone());
        damaged[at] ^= 0x40;
        fs::write(dir.path().join("kprov.state"), &snapshot).unwrap();
        assert!(with_journal(&dir, &damaged).is_err(), "byte {at}");
        let store = Store::locked(dir.path(), &Location::default(), Keys::default(), Condition::Damaged, "", |_| false);
        let recovery = store.unwrap().recover(&|_, _| Ok(())).unwrap();
        let kept = if journal[at] < b' ' { 3 } else { 2 };
        assert_eq!((read(dir.path()).unwrap().objects.len(), recovery.losses.len()), (kept, 3 - kept), "byte {at}");
    }
}

#[test]
fn a_reader_never_finds_a_snapshot_and_a_journal_that_do_not_match() {
    let dir = TempDir::new().unwrap();
    let run = |name: &str| {
        let mut store = Store::open(dir.path(), "apply").unwrap();
        store.commit(&[put(name)]).unwrap();
        store.close().unwrap();
    };
    run("first");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..40).for_each(|i| run(&format!("n{i}"))));
        let mut seen = 0;
        while !writer.is_finished() {
            let count = read(dir.path()).unwrap().objects.len();
            assert!(count >= std::mem::replace(&mut seen, count));
        }
    });
}

#[test]
fn impossible_histories_are_errors() {
    let (dir, journal) = crashed();
    let frames: Vec<_> = journal.split_inclusive(|b| *b == b'\n').skip(1).collect();
    let error = |journal: &[u8]| format!("{:#}", with_journal(&dir, journal).unwrap_err());
    assert!(error(&[frames[0], frames[2]].concat()).contains("skips from serial 1 to 3"));
    assert!(error(&crashed().1).contains("another state"));
    fs::remove_file(dir.path().join("kprov.state")).unwrap();
    assert!(error(&journal).contains("no snapshot"));
}

#[test]
fn a_journal_from_before_the_snapshot_is_ignored() {
    let (dir, journal) = crashed();
    let mut store = Store::open(dir.path(), "apply").unwrap();
    store.commit(&[Record::Remove(address("a").into())]).unwrap();
    store.close().unwrap();
    assert_eq!(with_journal(&dir, &journal).unwrap().objects.len(), 2);
}

#[test]
fn only_a_state_with_a_plugins_object_is_closed_to_older_readers() {
    let (plain, private) = (object(Vec::new()), crate::Private::new(b"\xff\0hunter3"));
    for foreign in [
        Object { source: Some("example.test/a/b".into()), ..plain.clone() },
        Object { schema_version: 3, ..plain.clone() },
        Object { private, ..plain.clone() },
    ] {
        let dir = TempDir::new().unwrap();
        let mut store = Store::open(dir.path(), "apply").unwrap();
        let intent = Arc::new(Intent { key: "0123".into(), object: foreign.clone() });
        let records = [Record::Put(address("a").into(), Arc::new(foreign)), Record::Intend(address("b"), intent)];
        store.commit(&records).unwrap();
        let mut state = read(dir.path()).unwrap();
        assert_eq!(state, *store.state());
        // Version 1 requires an object's own `provider`.
        let journal = fs::read_to_string(dir.path().join("kprov.state.journal")).unwrap();
        assert_eq!(journal.matches(r#""plugin":{"provider""#).count(), 2);
        assert_eq!(journal.matches(r#""provider""#).count(), 2);

        let text = |state: &State| String::from_utf8(snapshot::encode(state, None).unwrap()).unwrap();
        assert_eq!(snapshot::decode(text(&state).as_bytes()).unwrap().0, state);
        state.apply(&put("a"));
        assert!(text(&state).contains(r#""version":2"#));
        state.apply(&put("b"));
        assert!(text(&state).contains(r#""version":1"#) && !text(&state).contains("plugin"));
    }
}

#[test]
fn unreadable_snapshots_are_refused_and_kept() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("kprov.state");
    for (text, expected) in [
        (r#"{"format":"kprov-state","version":3,"objects":7}"#, "upgrade kprov"),
        (r#"{"version":4,"terraform_version":"1.11.0"}"#, "not kprov's state"),
        (r#"{"format":"kprov-state","version":1,"serial":"hunter2"}"#, "line 1"),
        ("", "ends early"),
    ] {
        fs::write(&path, text).unwrap();
        let error = format!("{:#}", Store::open(dir.path(), "apply").err().unwrap());
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn a_failed_write_poisons_the_store() {
    let dir = TempDir::new().unwrap();
    let journal = dir.path().join("kprov.state.journal");
    let mut store = Store::open(dir.path(), "apply").unwrap();
    fs::create_dir(&journal).unwrap();
    assert!(store.commit(&[put("a")]).is_err());
    fs::remove_dir(&journal).unwrap();
    assert!(store.commit(&[put("b")]).is_err());
    store.close().unwrap();
    assert!(read(dir.path()).unwrap().objects.is_empty());
}

#[test]
fn the_lock_names_its_holder_and_ends_with_it() {
    let dir = TempDir::new().unwrap();
    let first = Store::open(dir.path(), "destroy").unwrap();
    let error = Store::open(dir.path(), "apply").err().unwrap();
    assert_eq!(error.downcast_ref::<Locked>().unwrap().holder.as_ref().unwrap().operation, "destroy");
    drop(first);
    Store::open(dir.path(), "apply").unwrap();
}

#[test]
fn the_lock_outlives_its_file_and_leaves_the_folders_other_states_free() {
    let dir = TempDir::new().unwrap();
    let (first, path) = (Store::open(dir.path(), "apply").unwrap(), dir.path().join("kprov.state.lock"));
    fs::remove_file(&path).unwrap();
    assert!(Store::open(dir.path(), "apply").err().unwrap().is::<Locked>());
    fs::write(&path, "another file").unwrap();
    assert!(Store::open(dir.path(), "apply").err().unwrap().is::<Locked>());

    let mut other = Location::default();
    other.arguments.insert("path".into(), "other".into());
    Store::locked(dir.path(), &other, Keys::default(), Condition::Whole, "apply", |_| false).unwrap();
    drop(first);
    Store::open(dir.path(), "apply").unwrap();
}

#[test]
fn a_writer_leaves_a_snapshot_that_is_not_the_one_it_opened() {
    let foreign = fs::read(crashed().0.path().join("kprov.state")).unwrap();
    for (before, after) in [(0, 1), (1, 1), (1, 0)] {
        let dir = TempDir::new().unwrap();
        let (mut store, path) = (Store::open(dir.path(), "apply").unwrap(), dir.path().join("kprov.state"));
        (0..before).for_each(|_| store.commit(&[put("a")]).unwrap());
        fs::write(&path, &foreign).unwrap();
        let error = (0..after).try_for_each(|_| store.commit(&[put("b")])).and_then(|()| store.close()).unwrap_err();
        assert!(format!("{error:#}").contains("something else has replaced it"), "{error:#}");
        assert_eq!(fs::read(path).unwrap(), foreign);
    }
}

#[test]
fn a_writer_goes_on_if_its_snapshot_is_only_copied_back_or_deleted() {
    let dir = TempDir::new().unwrap();
    let (mut store, path) = (Store::open(dir.path(), "apply").unwrap(), dir.path().join("kprov.state"));
    store.commit(&[put("a")]).unwrap();
    write_private(&path, &fs::read(&path).unwrap()).unwrap();
    store.commit(&[put("b")]).unwrap();
    fs::remove_file(&path).unwrap();
    store.commit(&[put("c")]).unwrap();
    store.close().unwrap();
    assert_eq!(read(dir.path()).unwrap().objects.len(), 3);
}
