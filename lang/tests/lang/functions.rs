//! Functions that OpenTofu lacks, or whose answers can't be recorded.

use base64::Engine;
use kprov_lang::{Diagnostic, Type, Value, parse_expression};
use openssl::rsa::{Padding, Rsa};

use crate::{assert_says, evaluate, evaluate_in, value};

fn inventory(text: &str) -> Result<Value, Diagnostic> {
    evaluate("csvinventory(text)", &[("text", text.into())])
}

#[test]
fn an_inventory_reads_the_same_however_a_spreadsheet_saved_it() {
    let wanted = value(
        r#"tolist([{name = "cp1", mac_address = "aa:bb", note = "a, \"b\"; c"}, {name = "w1", mac_address = "cc", note = ""}])"#,
    );
    for text in [
        "name,mac_address,note\ncp1,aa:bb,\"a, \"\"b\"\"; c\"\nw1,cc,\n",
        "\u{feff}Name;MAC Address;Note;;\r\n;;;;\r\ncp1;aa:bb;\"a, \"\"b\"\"; c\";;\r\n\r\nw1;cc;;;\r\n;;;;\r\n",
        "\n NAME \tMac-Address\tnote\rcp1\u{a0}\t aa:bb\ta, \"b\"; c\r \rw1\tcc",
        "sep=|\r\nname|mac address|note\r\ncp1| \"aa:bb\" |a, \"b\"; c\r\nw1|cc|",
        "Rack 4;;\n;;\n# Exported today\nname;mac address;note\ncp1;aa:bb;\"a, \"\"b\"\"; c\"\nw1;cc;",
        "Rack 4\nname\tmac address\tnote\ncp1\taa:bb\ta, \"b\"; c\nw1\tcc",
    ] {
        assert_eq!(inventory(text).unwrap(), wanted, "{text:?}");
    }
    assert_eq!(inventory("name\n").unwrap().ty(), Type::of("list(object({name = string}))"));
}

#[test]
fn a_broken_inventory_names_the_line() {
    for (text, words) in [
        ("sep=;\nname;mac\n\na;\"b\nc\"\nd;e;f", "line 6 of the CSV: column 3 has a value but no name"),
        ("name,mac\na,\"b\nc,d\n", "line 2 of the CSV: a quote is never closed"),
        ("\nName,name\n", "line 2 of the CSV: column 2 has the name of an earlier one"),
        ("\r\n,,\r\n", "the CSV is empty"),
        ("Exported,today\nname,mac,note\na,b,c", "no name in line 1; if that line is not the header, delete it"),
        ("name\na\nb,c\nd", "line 3 of the CSV: column 2 has a value but no name"),
    ] {
        assert_says(&inventory(text).unwrap_err(), words);
    }
}

pub fn tera(template: &str, given: Value) -> Result<Value, Diagnostic> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a.html.tera"), template).unwrap();
    evaluate_in(dir.path(), &parse_expression("test", r#"templatefile("a.html.tera", {v = v})"#)?, &[("v", given)])
}

const HOSTILE: &str = "a b'c\"d\\ $HOME `id` 100% <&>\n\u{85};";

#[test]
fn tera_filters_keep_text_as_text() {
    let rendered = |template, given: Value| tera(template, given).unwrap().as_str().unwrap().to_owned();
    assert_eq!(rendered("{{ v }}", HOSTILE.into()), HOSTILE);
    let script = rendered("printf '%s|' {{ v | shell }}", Value::strings([HOSTILE, ""]));
    let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{HOSTILE}||"));
    let nested = Value::object([(HOSTILE, Value::tuple([HOSTILE.into(), 1.into(), Value::null()]))]);
    let json = tera("{{ v | json }}", nested.clone()).unwrap();
    let read = evaluate("[jsondecode(json), yamldecode(json)]", &[("json", json)]).unwrap();
    assert_eq!(read, Value::tuple([nested.clone(), nested]));
    assert_eq!(rendered("{{ v | systemd }}", "a \"b\" \\ $X %i\n".into()), r#""a \"b\" \\ $$X %%i\x0a""#);
    assert_eq!(rendered("{{ v | systemd(exec=false) }}", "A=$X%".into()), r#""A=$X%%""#);
}

#[test]
fn a_tera_mistake_names_the_line_even_while_values_are_unknown() {
    let unknown = || Value::unknown(Type::String);
    assert_says(&tera("w\n{% if w %}{% endif %}", unknown()).unwrap_err(), "a.html.tera:2: the template uses `w`");
    assert_says(&tera("\n\n{{ v | }}", unknown()).unwrap_err(), "a.html.tera:3:");
    assert_says(&tera("\n{{ v.absent }}", value("{}")).unwrap_err(), "a.html.tera:2: Field `absent` is not defined");
    assert!(tera("{{ v.absent | json }}", value("{}")).is_err());
    assert!(tera("{{ v | shell }}", Value::null()).is_err());
    assert!(tera("{% for x in v %}{{ x }}{% endfor %}", unknown()).unwrap().is_unknown());
    let error = tera("{{ v | int }}", Value::from("hunter2").sensitive()).unwrap_err();
    assert!(!error.render(false).contains("hunter2"));
}

#[test]
fn rsadecrypt_opens_only_what_was_sealed_for_its_key() {
    let keys = [(); 2].map(|()| Rsa::generate(1024).unwrap());
    let mut sealed = vec![0; 128];
    keys[0].public_encrypt("sécret".as_bytes(), &mut sealed, Padding::PKCS1).unwrap();
    let sealed = Value::from(base64::engine::general_purpose::STANDARD.encode(sealed));
    let [right, wrong] = keys.map(|key| {
        let pem = String::from_utf8(key.private_key_to_pem().unwrap()).unwrap();
        evaluate("rsadecrypt(sealed, key)", &[("sealed", sealed.clone()), ("key", pem.into())])
    });
    assert_eq!(right.unwrap(), "sécret".into());
    assert!(wrong.is_err());
}

#[test]
fn what_changes_each_time_is_unknown_until_resolved_and_then_fixed() {
    let planned = value(r#"[timestamp(), uuid(), bcrypt("password", 4)]"#);
    assert!(planned.items().iter().all(Value::is_unknown));
    let applied = planned.resolve().unwrap();
    assert_eq!(applied, planned.resolve().unwrap());
    assert!(bcrypt::verify("password", applied.items()[2].as_str().unwrap()).unwrap());
    assert_eq!(value("plantimestamp()"), "1970-01-01T00:00:00Z".into());
}

#[test]
fn a_constant_reads_no_file() {
    assert_says(&parse_expression("test", r#"file("Cargo.toml")"#).unwrap().constant().unwrap_err(), "only a constant");
}
