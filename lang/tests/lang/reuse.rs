//! A costly part of an expression is computed once for the same inputs, and never for others.

use std::sync::Arc;

use kprov_lang::{Kind, Value, parse_expression};

use crate::{environment, value};

fn names() -> Value {
    Value::strings((0..1000).map(|at| format!("k{}", at % 900)))
}

#[test]
fn instances_share_a_result_until_an_input_or_its_marks_differ() {
    let (env, expr) = (environment(".".as_ref()), parse_expression("test", "[sort(list), at]").unwrap());
    let sorted = |list: &Value, at: i64| expr.evaluate(&[list.clone(), at.into()], &env).unwrap().items()[0].clone();
    let list = names();
    let (first, second) = (sorted(&list, 0), sorted(&list, 1));
    assert!(matches!((first.kind(), second.kind()), (Kind::List(a), Kind::List(b)) if Arc::ptr_eq(a, b)));
    assert!(sorted(&list.clone().sensitive(), 2).marks().sensitive);
    assert!(!sorted(&list, 3).marks().sensitive);
    assert_eq!(sorted(&Value::strings(["b", "a"]), 4), Value::strings(["a", "b"]));
}

#[test]
fn a_part_that_no_turn_changes_takes_its_turns_once() {
    let text = "length([for a in setproduct(range(100), range(100)) : length([for b in range(1000) : b])])";
    assert_eq!(value(text), 10_000.into());
    assert_eq!(value("[for a in [1, 2] : sum([for b in range(1000) : a])]"), value("[1000, 2000]"));
}

#[test]
fn each_turn_gets_its_own_random_values() {
    let text = "length(distinct(flatten([for a in range(3) : [for b in range(100) : uuid()]])))";
    assert_eq!(value(text).resolve().unwrap(), 300.into());
}

#[test]
fn a_list_that_is_searched_often_gives_the_same_places() {
    let text = r#"[for k in ["k5", "k899", "k5", "k", 5] : contains(list, k) ? index(list, k) : -1]"#;
    assert_eq!(crate::evaluate(text, &[("list", names())]).unwrap(), value("[5, 899, 5, -1, -1]"));
}

#[test]
fn so_does_one_that_reads_only_an_outer_loops_variables() {
    let inner = "sum([for b in range(1000) : g + at])";
    let text = format!("[for at, g in [1, 1, 5] : sum([for a in setproduct(range(100), range(100)) : {inner}])]");
    assert_eq!(value(&text), value("[10000000, 20000000, 70000000]"));
}
