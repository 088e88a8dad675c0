//! Input that would exhaust memory ends in an error with a place, in 4 GiB of address space.

use crate::support::*;

fn capped(main_tf: &str) -> Project {
    Project::new(main_tf).through(&["prlimit", "--as=4294967296"])
}

/// A quarter of each limit on a sum keeps the tests quick.
fn small(main_tf: &str) -> Project {
    capped(main_tf).env("KPROV_MEMORY_GIB", "1")
}

#[track_caller]
fn refused(run: Run, what: &str) {
    let run = run.exits(1).says(what).says("--> main.tf:").says("help: check for a mistake");
    assert_eq!(run.text().matches("error[limit]").count(), 1, "{}", run.text());
}

fn many(count: usize, input: &str) -> String {
    format!("resource \"terraform_data\" \"a\" {{\ncount = {count}\ninput = {input}\n}}\n")
}

const MEGABYTE: &str = r#"format("%1000000s", "")"#;
const WRITTEN: &str = "the sum of all resources and outputs past the limit of 64 MiB";
const HELD: &str = "the sum of all computed values past the limit of 128 MiB";

#[test]
fn a_template_cannot_print_without_end() {
    let project =
        capped(&format!(r#"output "o" {{ value = length(templatefile("t.tera", {{ line = {MEGABYTE} }})) }}"#));
    project.write("t.tera", "{% for a in range(end=100000) %}{{ line }}{% endfor %}");
    refused(project.run(&["plan"]), "past the limit of 67108864 bytes");
}

#[test]
fn arguments_and_outputs_count_together_however_much_they_share() {
    refused(capped(&many(5000, r#"format("%1000000s", count.index)"#)).run(&["plan"]), "past the limit of 256 MiB");
    let shared = format!("locals {{ big = {MEGABYTE} }}\n");
    let outputs: String = (0..40).map(|at| format!("output \"o{at}\" {{ value = local.big }}\n")).collect();
    refused(small(&(shared.clone() + &many(40, "local.big") + &outputs)).run(&["plan"]), WRITTEN);

    let grid = "locals {\nrow = range(1000)\ngrid = [for _ in local.row : local.row]\n}\n";
    refused(small(&(grid.to_owned() + &many(100, "local.grid"))).run(&["validate"]), WRITTEN);
}

#[test]
fn computed_values_count_while_something_holds_them() {
    let big = |key: &str| format!(r#"format("%1000000s", {key})"#);
    let locals: String = (0..200).map(|at| format!("l{at} = {}\n", big(&at.to_string()))).collect();
    refused(small(&format!("locals {{\n{locals}}}")).run(&["plan"]), HELD);
    let waiting = many(200, &format!(r#"md5("${{uuid()}}${{{}}}")"#, big("count.index")));
    refused(small(&waiting).run(&["plan"]), HELD);

    let modules = small(&format!("module \"m\" {{\nsource = \"./m\"\ncount = 200\nv = {}\n}}", big("count.index")));
    modules.write("m/main.tf", "variable \"v\" {}");
    refused(modules.run(&["plan"]), HELD);

    small(&many(200, &format!(r#"startswith({}, "a")"#, big("count.index")))).plan().says("200 to add");
}

#[test]
fn files_count_together() {
    let project = small(r#"output "o" { value = [for at in range(3) : startswith(file("f${at}"), "a")] }"#);
    (0..3).for_each(|at| project.write(&format!("f{at}"), vec![b'a'; 12 << 20]));
    refused(project.run(&["plan"]), "the sum of all files read past the limit of 32 MiB");
    project.env("KPROV_MEMORY_GIB", "2").plan();
}

#[test]
fn a_data_source_reads_no_endless_file() {
    let project = capped(r#"data "local_file" "a" { filename = "/dev/zero" }"#);
    project.run(&["plan"]).exits(1).says("error[limit]").says("--> main.tf:1");
}

#[test]
fn what_grows_only_during_apply_stops_it_and_leaves_a_state_that_can_be_destroyed() {
    let source = format!("resource \"terraform_data\" \"big\" {{ input = {MEGABYTE} }}\n");
    let project = small(&(source + &many(5000, "terraform_data.big.output")));
    refused(project.run(&APPLY), WRITTEN);
    // Each keeps two megabytes, of the 67 that fit.
    assert!((30..=33).contains(&project.state().objects.len()));
    project.destroy();
}

#[test]
fn every_one_of_many_errors_is_named_and_the_first_ones_are_explained() {
    let block = |at| format!("variable \"name{at}\" {{ default = 0 }}\noutput \"o{at}\" {{ value = var.nane{at} }}\n");
    let text = capped(&(1000..1300).map(block).collect::<String>()).run(&["validate"]).exits(1).text();
    assert_eq!(["has no variable", "--> main.tf", "did you mean"].map(|it| text.matches(it).count()), [300, 100, 20]);
    assert!(text.contains("error: main.tf:600: this module has no variable `nane1299` (declare it)"), "{text}");
}

#[test]
fn the_memory_to_assume_is_a_number() {
    capped("").env("KPROV_MEMORY_GIB", "8G").run(&["plan"]).exits(1).says("KPROV_MEMORY_GIB must be a whole number");
}
