//! Variables, modules, repetition and conditions, and what is said when they are wrong.

use kprov_planner::Input;

use crate::bench::{Bench, thing};

#[test]
fn mistakes_are_named_with_their_line_and_a_remedy() {
    let (a, twice) = (|body| thing("a", body), "main.tf:5: resource `thing.a` is declared twice");
    let named = a("value = var.nme") + "variable \"name\" { default = 1 }";
    let counted = a("") + &thing("b", "count = length(thing.a.id)");
    let cases = [
        (a("valu = 1"), "main.tf:3: kprov's `thing` has no argument `valu` (did you mean `value`?)"),
        (named, "main.tf:3: this module has no variable `nme` (did you mean `name`?)"),
        (a("count = 0; value = thing.b.id"), "main.tf:4: this module has no resource `thing.b`"),
        ("resource \"thng\" \"a\" {}".into(), "main.tf:1: kprov has no resource type `thng` (did you mean `thing`?)"),
        ("resource \"thing\" \"a\" {}".into(), "main.tf:1: `thing` needs the argument `name`"),
        ("resorce \"thing\" \"a\" {}".into(), "did you mean `resource`?"),
        (a("id = 1"), "`id` is decided by the provider"),
        (a("").repeat(2), twice),
        (a("for_each = [\"x\"]"), "not a list (wrap it in `toset(…)`"),
        (a("count = -1"), "`count` must be a whole number"),
        (a("count = 1000000000"), "main.tf:3: this makes more than 500000 instances"),
        (counted, "`count` depends on values that are known only after apply"),
        (a("for_each = sensitive({ x = 1 })"), "`for_each` cannot be sensitive"),
        (a("machine = \"m-1\""), "`machine` must be the `id` of one `machine`"),
        (a("value = each.key"), "`each` exists only inside a block that has `for_each`"),
        ("locals {\na = local.b\nb = local.a\n}".into(), "cycle: local.a → local.b → local.a"),
        ("variable \"v\" {}".into(), "the variable `v` has no value (set it with -var v=…"),
        ("output \"o\" { value = sensitive(1) }".into(), "the output `o` holds a sensitive value"),
        ("module \"m\" { source = \"./\" }".into(), "calls itself"),
        ("provider \"nimbus\" {}".into(), "kprov has no provider `nimbus` (the built-in providers are cloud)"),
    ];
    for (config, expected) in cases {
        let error = Bench::new(&config).error();
        assert!(error.contains(expected) && error.lines().count() == 1, "{config}\n{error}");
    }
}

#[test]
fn later_inputs_win_and_are_validated() {
    let mut bench = Bench::new(
        r#"variable "sizes" {
          type = list(object({ size = optional(number, 5) }))
          validation {
            condition     = length(var.sizes) > 0
            error_message = "Give at least one."
          }
        }
        output "first" { value = var.sizes[0].size }"#,
    );
    let flag = |text: &str| Input::Flag { name: "sizes".into(), text: text.into() };
    let file = Input::File { name: "a.tfvars".into(), bytes: "\u{feff}\r\nsizes = []\r\n".into() };
    bench.options.inputs = vec![file.clone(), flag("[{}]")];
    assert_eq!(bench.try_apply().outputs["first"].as_i64(), Some(5));
    bench.options.inputs = vec![flag("[{}]"), file];
    assert!(bench.error().starts_with("a.tfvars:2: invalid value for variable `sizes`: Give at least one."));
}

#[test]
fn two_modules_may_use_each_others_outputs() {
    let mut bench = Bench::new(
        r#"module "a" {
          source = "./half"
          other  = module.b["k"].id
        }
        module "b" {
          source   = "./half"
          for_each = toset(["k"])
          other    = module.a.id
        }"#,
    );
    let half = thing("own", "")
        + &thing("link", "uses = [var.other]")
        + "variable \"other\" {}\noutput \"id\" { value = thing.own.id }";
    bench.write("half/main.tf", &half);
    bench.apply();
    assert_eq!(bench.world().names(), ["link", "link", "own", "own"]);
}

#[test]
fn dynamic_blocks_repeat_their_content() {
    let dynamic = "disk { size = 1 }; dynamic \"disk\" {; for_each = { a = 2, b = 3 }; iterator = d; content { size = d.value }; }";
    let bench = Bench::applied(&thing("a", dynamic));
    assert_eq!(bench.world().find("a").attr("disk").to_json().to_string(), r#"[{"size":1},{"size":2},{"size":3}]"#);
}

#[test]
fn a_condition_that_was_unknown_is_checked_during_apply() {
    let condition =
        |kind, of| format!("lifecycle {{; {kind} {{; condition = {of}.id == \"\"; error_message = \"no\"; }}; }}");
    for (on_a, on_b) in
        [(condition("postcondition", "self"), String::new()), (String::new(), condition("precondition", "thing.a"))]
    {
        let mut bench = Bench::new(&(thing("a", &on_a) + &thing("b", &format!("uses = [thing.a.id]; {on_b}"))));
        assert!(bench.try_apply().errors[0].message.ends_with(": no"));
        assert_eq!(bench.world().names(), ["a"]);
    }
}

#[test]
fn a_failing_check_only_warns() {
    let check = "check \"c\" {\nassert {\ncondition = thing.a.id == \"\"\nerror_message = \"no\"\n}\n}";
    let mut bench = Bench::new(&(thing("a", "") + check));
    let outcome = bench.try_apply();
    assert!(outcome.errors.is_empty());
    assert_eq!(outcome.warnings[0].message, "check `c` fails: no");
    assert_eq!(bench.plan().warnings[0].message, "check `c` fails: no");
}

#[test]
fn validate_needs_no_values_and_still_finds_mistakes() {
    let config =
        |argument| thing("a", &format!("for_each = var.v; {argument}")) + "variable \"v\" { type = map(string) }";
    assert!(Bench::new(&config("value = each.value")).engine().unwrap().validate(&[]).is_ok());
    assert!(Bench::new(&config("value = each.valu")).engine().unwrap().validate(&[]).is_err());
}
