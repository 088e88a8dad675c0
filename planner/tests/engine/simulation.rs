//! Random graphs, edits, provider faults and crashes. Whatever happens, a clean apply converges.

use std::collections::BTreeSet;

use kprov_planner::Mode;

use crate::bench::{Bench, block, thing};

/// Each history is six runs. Set `KPROV_HISTORIES` to search further.
pub fn histories() -> u64 {
    std::env::var("KPROV_HISTORIES").map_or(300, |number| number.parse().unwrap())
}

/// Things that refer to earlier things, some of them inside one machine.
fn random_config(random: &mut fastrand::Rng) -> (String, Vec<String>) {
    let mut config = block("machine", "m", &format!("shape = {}", random.u8(..8) / 7));
    let (mut names, mut targets) = (vec!["m".to_owned()], Vec::new());
    for name in (0..7).map(|i| format!("t{i}")) {
        if random.u8(..5) == 0 {
            continue;
        }
        let mut some = || {
            targets.iter().filter(|_| random.u8(..4) == 0).map(|name| format!("thing.{name}.id, ")).collect::<String>()
        };
        let mut body = format!("uses = [{}]; pins = [{}]", some(), some());
        body += &format!("; value = {}; shape = {}", random.u8(..2), random.u8(..5) / 4);
        // What lives in the machine vanishes with it, so nothing may pin that.
        if name.ends_with(['2', '5']) {
            body += "; machine = machine.m.id";
        } else {
            targets.push(name.clone());
        }
        if random.u8(..6) == 0 {
            body += "; lifecycle { create_before_destroy = true }";
        }
        config += &thing(&name, &body);
        names.push(name);
    }
    (config, names)
}

/// Early commits most often, and up to the 64th, which is past the end of these runs.
pub fn crash_point(random: &mut fastrand::Rng) -> (usize, bool) {
    let commits = 1 << random.u8(2..=6);
    (random.usize(..commits), random.bool())
}

#[test]
fn every_history_converges_with_no_orphan_no_duplicate_and_no_order_violated() {
    for seed in 0..histories() {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new("");
        let (mut config, mut names) = random_config(&mut random);
        let mut history = String::new();
        for _ in 0..3 {
            bench.edit(&config);
            bench.world().faults = random.bool().then(|| random.fork());
            bench.memory.crash = random.bool().then(|| crash_point(&mut random));
            bench.try_apply();
            history += &format!("{config}=> {}\n", bench.world().log.join(" "));
            if random.u8(..3) > 0 {
                (config, names) = random_config(&mut random);
            }
        }
        bench.edit(&config);
        (bench.world().faults, bench.memory.crash) = (None, None);
        let outcome = bench.try_apply();
        let story = format!("seed {seed}:\n{history}{config}=> {}", bench.world().log.join(" "));
        assert!(outcome.errors.is_empty() && outcome.skipped == 0, "{outcome:?} {story}");
        assert_eq!(bench.world().violations, [""; 0], "{story}");
        assert_eq!(bench.world().names(), names, "{story}");
        let state = &bench.memory.state;
        let stored: BTreeSet<_> =
            state.objects.values().filter_map(|object| object.attributes.attr("id").as_str()).collect();
        assert!(bench.world().objects.keys().eq(stored) && state.intents.is_empty(), "{story}");
        assert!(!bench.plan().has_changes(), "{story}");

        bench.options.mode = Mode::Destroy;
        bench.memory.crash = Some(crash_point(&mut random));
        bench.try_apply();
        bench.memory.crash = None;
        bench.apply();
        assert_eq!(bench.world().violations, [""; 0], "{story}");
        assert!(bench.world().objects.is_empty() && bench.memory.state.objects.is_empty(), "{story}");
    }
}

#[test]
fn no_call_starts_once_the_lease_is_lost_even_though_its_intent_was_stored() {
    let mut bench = Bench::new(&(thing("a", "") + &thing("b", "")));
    let lease = kprov_state::Lease::new(std::time::Duration::from_secs(60));
    lease.set_renewed(None);
    bench.memory.lease = Some(lease);
    assert!(bench.try_apply().errors[0].message.contains("no longer holds the lock"));
    assert!(bench.world().objects.is_empty());
}
