//! A mistyped built-in fact is an error, and a fact that users made up is not.

use kprov_lang::Diagnostic;

use crate::bench::{Bench, thing};

fn errors(config: &str) -> Vec<Diagnostic> {
    Bench::new(config).engine().unwrap().validate(&[]).err().map(|errors| errors.0).unwrap_or_default()
}

fn pair(provided: &str, needed: &str) -> String {
    thing("a", &format!("provides = [\"{provided}\"]")) + &thing("b", &format!("needs = [\"{needed}\"]"))
}

#[test]
fn a_mistyped_phrase_is_refused_at_its_argument_with_the_right_one() {
    for (written, meant) in [
        ("servce etcd.service on cp1", "service etcd.service on cp1"),
        ("Service etcd.service on cp1", "service etcd.service on cp1"),
        ("service etcd on cp1", "service etcd.service on cp1"),
        ("service etcd.servce on cp1", "service etcd.service on cp1"),
        ("service  etcd.service on cp1", "service etcd.service on cp1"),
        ("etcd quorom of prod", "etcd quorum of prod"),
        ("kubernetes api of prod", "Kubernetes API of prod"),
        ("file /etc/x at cp1", "file /etc/x on cp1"),
        ("fiel /etc/x on cp1", "file /etc/x on cp1"),
        ("file /etc/x on cp1 ", "file /etc/x on cp1"),
        ("host  cp1", "host cp1"),
        ("DNS name Foo.example.com.", "DNS name foo.example.com"),
    ] {
        for argument in ["needs", "watches", "provides"] {
            let config = thing("a", &format!("{argument} = [\"{written}\"]"));
            let [error] = &errors(&config)[..] else { panic!("{config}") };
            assert_eq!(error.code, Some("mistyped-fact"));
            assert_eq!(error.span.as_ref().unwrap().text(), format!("[\"{written}\"]"));
            assert!(error.help.as_ref().unwrap().starts_with(&format!("did you mean `{meant}`?")), "{error}");
            assert_eq!(Bench::new(&config).try_plan().err().unwrap().0[0].message, error.message);
        }
    }
    assert_eq!(errors(&pair("drain of w1", "drian of w1")).len(), 1);
}

#[test]
fn phrases_that_users_made_up_work() {
    let free =
        ["files ready on cp1", "hosts ready", "boot order", "root of trust", "file /a  b on cp1", "dienst é on é"];
    for phrase in free {
        assert_eq!(Bench::new(&thing("a", &format!("provides = [\"{phrase}\"]"))).apply(), "+a");
    }

    let alike = ["service mesh on prod", "Kubernetes API on cp1", "kubernetes app of prod", "files /srv/data on cp1"];
    for phrase in free.into_iter().chain(alike) {
        assert_eq!(Bench::new(&pair(phrase, phrase)).apply(), "+a +b");
    }
    // `validate` cannot see what needs it here.
    let hidden = pair("service mesh on prod", "service mesh on ${var.place}") + "variable \"place\" {}";
    assert!(errors(&hidden).is_empty());
}

#[test]
fn a_waived_phrase_is_stored_and_does_not_hold_up_its_removal() {
    let mut bench = Bench::applied(&thing("a", "provides = [\"fiel /etc/x on cp1\"]; waive = [\"mistyped-fact\"]"));
    assert_eq!(bench.change("locals {}"), "-a");
}

#[test]
fn a_sensitive_phrase_is_not_quoted() {
    for list in ["[sensitive(local.phrase)]", "sensitive([local.phrase])"] {
        let phrase = "locals { phrase = \"DNS name Hunter2.test.\" }\n\n\n";
        let error = Bench::new(&(phrase.to_owned() + &thing("a", &format!("needs = {list}")))).error();
        assert!(error.contains("write it as `DNS name NAME`") && !error.to_lowercase().contains("hunter2"), "{error}");
    }
}
