# shellcheck shell=bash disable=SC2016
# Configurations that grow in one direction each. `shape_NAME` writes one of size $n into the current folder.
# A file named `next` replaces main.tf for a second apply.

# each TEXT: the text $n times, with @ counting from 1 and ^ from 0.
each() {
    TEXT=$1 awk -v n="${n:?}" 'BEGIN {
        for (i = 1; i <= n; i++) { line = ENVIRON["TEXT"]; gsub(/@/, i, line); gsub(/\^/, i - 1, line); gsub(/ ; /, "\n", line); print line }
    }'
}

# once TEXT...: in both functions, ` ; ` breaks a line.
once() {
    printf '%s\n' "${@// ; /$'\n'}"
}

# An expression for $n distinct strings, since `range` stops at 1,024.
names() {
    echo "[for i, _ in split(\"\", format(\"%${n}s\", \"\")) : \"k\${i}\"]"
}

child_module() {
    mkdir -p child
    once 'variable "v" { default = 0 }' 'resource "terraform_data" "a" { input = var.v }' \
        'output "o" { value = terraform_data.a.id }' >child/main.tf
}

shape_resources() { each 'resource "terraform_data" "r@" { input = @ }'; }
shape_count() { once "resource \"terraform_data\" \"a\" { ; count = $n ; input = count.index ; }"; }
shape_for_each() { once "resource \"terraform_data\" \"a\" { ; for_each = toset($(names)) ; input = each.key ; }"; }
shape_chain() {
    once 'resource "terraform_data" "r0" {}'
    each 'resource "terraform_data" "r@" { input = terraform_data.r^.id }'
}
shape_fan() {
    shape_count
    once "resource \"terraform_data\" \"b\" { ; count = $n ; input = terraform_data.a[count.index].id ; }" \
        'resource "terraform_data" "c" { input = terraform_data.b[*].id }'
}
shape_splats() {
    shape_count
    once "resource \"terraform_data\" \"b\" { ; count = $n ; input = element(terraform_data.a[*].id, count.index) ; }"
}
shape_shared_work() {
    once "locals { names = $(names) }" "resource \"terraform_data\" \"a\" { ; for_each = toset(local.names)" \
        'input = [index(local.names, each.key), contains(local.names, each.key), length(distinct(local.names))] ; }'
}
shape_depends_on() {
    shape_count
    once "resource \"terraform_data\" \"b\" { ; count = $n ; depends_on = [terraform_data.a] ; }"
}
shape_depends_on_instances() {
    shape_count
    each 'resource "terraform_data" "r@" { depends_on = [terraform_data.a[^]] }'
}
shape_replacements() {
    local b="resource \"terraform_data\" \"b\" { ; count = $n ; lifecycle { ; create_before_destroy = true"
    { shape_count && once "$b" 'replace_triggered_by = [terraform_data.a[count.index].input] ; } ; }'; } | tee next
    sed -i 's/= count.index$/= -1/' next
}
shape_rollout() {
    once "resource \"terraform_data\" \"a\" { ; count = $n ; input = 1 ; rollout = { unit = \"u\${count.index}\" } ; }" | tee next
    sed -i 's/input = 1/input = 2/' next
}
shape_conditions() {
    once "resource \"terraform_data\" \"a\" { ; count = $n ; lifecycle { ; postcondition {" \
        'condition = self.id != "" ; error_message = "none" ; } ; } ; }'
}
shape_data() { echo text >file && each 'data "local_file" "d@" { filename = "file" }'; }
shape_variables() {
    each 'v@ = "@"' >terraform.tfvars
    each 'variable "v@" { ; sensitive = true ; validation { ; condition = var.v@ != "" ; error_message = "none" ; } ; }'
}
shape_undeclared_values() {
    each 'w@ = "@"' >terraform.tfvars
    each 'variable "v@" { default = @ }'
}
shape_large_variable() {
    { echo 'v = {' && each 'k@ = { a = "@", b = [@] }' && echo '}'; } >terraform.tfvars
    once 'variable "v" { type = map(object({ a = string, b = set(number), c = optional(bool, true) })) }' \
        'resource "terraform_data" "a" { input = var.v }'
}
shape_json() {
    echo "{$(each '"v@": "@",') \"v0\": \"\"}" | tr -d '\n' >terraform.tfvars.json
    echo "{\"variable\": {$(each '"v@": {"sensitive": true},') \"v0\": {}}, \"locals\": {$(each '"l@": "${var.v@}",') \"l0\": 0}}" |
        tr -d '\n' >main.tf.json
}
shape_locals() { once 'locals { ; l0 = 0' && each 'l@ = local.l^ + 1' && once '}'; }
shape_locals_blocks() { each 'locals { l@ = @ }'; }
shape_outputs() { each 'output "o@" { value = @ }'; }
shape_large_object() {
    { once 'resource "terraform_data" "a" { ; input = {' && each 'k@ = ["a@", sensitive(@)]' && once '} ; }'; } | tee next
    sed -i 's/"a\([0-9]\)/"b\1/' next
}
shape_large_list() {
    { once 'resource "terraform_data" "a" { ; input = [' && each '"a@",' && once '] ; }'; } | tee next
    sed -i 's/"a\([0-9]\)/"b\1/' next
}
shape_heredoc() {
    { once 'resource "terraform_data" "a" { ; input = <<-T' && each '  a@ ${@}' && once 'T ; }'; } | tee next
    sed -i 's/^  a/  b/' next
}
shape_references() {
    shape_locals_blocks
    once 'output "o" { ; value = [' && each 'local.l@,' && once '] ; }'
}
shape_modules() { child_module && each 'module "m@" { ; source = "./child" ; v = @ ; }'; }
shape_module_instances() {
    child_module
    once "module \"a\" { ; source = \"./child\" ; count = $n ; }" \
        "module \"b\" { ; source = \"./child\" ; count = $n ; v = module.a[count.index].o ; depends_on = [module.a] ; }"
}
shape_module_arguments() {
    mkdir child && each 'variable "v@" {} ; output "o@" { value = var.v@ }' >child/main.tf
    once 'module "m" { ; source = "./child"' && each 'v@ = @' && once '}' && each 'output "o@" { value = module.m.o@ }'
}
shape_providers() {
    each 'provider "matchbox" { ; alias = "p@" ; data_dir = "d@" ; } ; resource "matchbox_profile" "r@" { ; provider = matchbox.p@ ; name = "p" ; }'
}
shape_moved() {
    shape_resources
    each 'resource "terraform_data" "s@" { input = @ } ; moved { ; from = terraform_data.r@ ; to = terraform_data.s@ ; }' >next
}
shape_moved_instances() {
    shape_count
    { shape_for_each && each 'moved { ; from = terraform_data.a[^] ; to = terraform_data.a["k^"] ; }'; } >next
}
shape_imports() { each 'resource "terraform_data" "r@" {} ; import { ; to = terraform_data.r@ ; id = "@" ; }'; }
shape_removed() {
    shape_resources
    each 'removed { ; from = terraform_data.r@ ; lifecycle { destroy = false } ; }' >next
}
shape_checks() {
    once 'resource "terraform_data" "a" {}'
    each 'check "c@" { ; assert { ; condition = terraform_data.a.id == "" ; error_message = "@" ; } ; }'
}
security_group() {
    once 'provider "aws" { region = "us-east-1" }' 'resource "aws_security_group" "g" { ; vpc_id = "vpc-1"'
}
shape_nested_blocks() {
    security_group && each 'ingress { ; from_port = @ ; to_port = @ ; protocol = "tcp" ; self = true ; }' && once '}'
}
shape_dynamic_blocks() {
    security_group
    once "dynamic \"ingress\" { ; for_each = $(names) ; content {" \
        'from_port = ingress.key ; to_port = ingress.key ; protocol = "tcp" ; self = true ; } ; } ; }'
}
shape_provisioners() {
    once 'resource "terraform_data" "a" {' && each 'provisioner "local-exec" { command = ": ${self.id} @" }' && once '}'
}
shape_provisioned_instances() {
    shape_count
    once "resource \"terraform_data\" \"b\" { ; count = $n" \
        'provisioner "local-exec" { command = ": ${terraform_data.a[count.index].id}" } ; }'
}
shape_files() { for i in $(seq "$n"); do echo "resource \"terraform_data\" \"r$i\" {}" >"r$i.tf"; done; }
shape_overrides() { shape_resources && each 'resource "terraform_data" "r@" { input = 0 }' >override.tf; }
shape_templates() {
    echo '{% for name in names %}{{ name | json }}{% endfor %}' >all.tera
    echo '{{ names[at] }}' >one.tera
    echo '%{ for name in names }${name}%{ endfor }' >all.tftpl
    once "locals { names = $(names) }" \
        'output "all" { value = [for file in ["all.tera", "all.tftpl"] : templatefile(file, { names = local.names })] }' \
        'output "each" { value = [for at, _ in local.names : templatefile("one.tera", { names = local.names, at = at })] }'
}
shape_functions() {
    once "locals { ; l = $(names) ; m = zipmap(local.l, local.l) ; }" 'output "o" { ; value = [for v in [' \
        'distinct(local.l), sort(local.l), setunion(local.l, local.l), setsubtract(local.l, local.l), flatten([local.l]),' \
        'setintersection(local.l, local.l), matchkeys(local.l, local.l, local.l), merge([for k in local.l : { (k) = 1 }]...),' \
        'transpose({ for k in local.l : k => [k] }), yamldecode(yamlencode(local.m)), jsondecode(jsonencode(local.m)),' \
        'concat([for k in local.l : [k]]...), regexall("k", join("", local.l)), csvdecode(join("\n", local.l)),' \
        'formatlist("%s", local.l), tolist([for k in local.l : { a = k }]), tomap(local.m), chunklist(local.l, 2),' \
        '] : length(v)] ; }'
}
shape_local_files() { once "resource \"local_file\" \"a\" { ; count = $n ; filename = \"out/\${count.index}\" ; content = \"\" ; }"; }
shape_boot_groups() {
    once 'provider "matchbox" { data_dir = "boot" }' 'resource "matchbox_profile" "p" { name = "p" }' \
        "resource \"matchbox_group\" \"g\" { ; count = $n ; name = \"g\${count.index}\" ; profile = matchbox_profile.p.name" \
        'selector = { serial = count.index } ; }'
}
zone() { once 'resource "dns_zone" "z" { ; name = "a.test" ; file = "zone" ; }'; }
records() {
    once "resource \"dns_record\" \"a\" { ; count = $n ; zone = dns_zone.z.id ; type = \"A\" ; $1" \
        'value = cidrhost("10.0.0.0/8", count.index) ; }'
}
shape_zone_file() { zone && records 'name = "h${count.index}"'; }
shape_record_set() { zone && records 'name = "all" ; prune = true'; }
shape_zone_blocks() {
    zone && each 'resource "dns_record" "r@" { ; zone = dns_zone.z.id ; name = "h@" ; type = "TXT" ; value = "@" ; }' | tee next.part
    { zone && sed 's/value = "/&new/' next.part; } >next
}
shape_zones() {
    each 'resource "dns_zone" "z@" { ; name = "a.test" ; file = "zones/@" ; }'
    each 'resource "dns_record" "r@" { ; zone = dns_zone.z@.id ; name = "h" ; type = "TXT" ; value = "@" ; }'
}
shape_cluster() {
    cp "${repo:?}"/tests/workloads/metal/* .
    echo "nodes = $n" >terraform.tfvars
    cat "$repo/tests/workloads/metal/main.tf"
}
shape_unknown_names() { each 'variable "name@" { default = 0 } ; output "o@" { value = var.nane@ }'; }
shape_unknown_resources() { each 'resource "terraform_data" "r@" { input = terraform_data.s@.id }'; }
shape_wrong_arguments() { each 'resource "terraform_data" "r@" { inptu = @ }'; }
shape_duplicates() { each 'output "o" { value = @ }'; }
