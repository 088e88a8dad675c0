# Backups that etcd's nodes take by themselves. No other service reads any of this, so it restarts none.

locals {
  program  = "/opt/kprov/bin/etcd-backup"
  settings = "/etc/kubernetes/etcd-backup"
  unit     = "/etc/systemd/system/etcd-backup@.service"
  work     = "/var/lib/kprov/etcd-backup"

  every = floor(sum([for part in regexall("([0-9.]+)([dhms])", var.etcd_backups.every) : tonumber(part[0]) * { d = 86400, h = 3600, m = 60, s = 1 }[part[1]]]))
  tick  = min(60, floor(local.every / 5))

  # The ID keeps a cluster from pruning the backups of another, or of an earlier one, that has its name.
  stem       = "${var.cluster.name}-${substr(var.cluster.id, 0, 8)}-"
  recipients = distinct([for recipient in var.etcd_backups.recipients : trim(recipient, "\ufeff \t\r\n")])
  directory  = var.etcd_backups.directory == null ? null : trimsuffix(var.etcd_backups.directory, "/")

  s3         = var.etcd_backups.s3
  has_s3     = nonsensitive(local.s3 != null)
  has_keys   = local.has_s3 ? nonsensitive(local.s3.access_key != null) : false
  has_ca     = local.has_s3 ? nonsensitive(local.s3.ca_cert_pem != null) : false
  access_key = local.has_keys ? sensitive(trim(local.s3.access_key, "\ufeff \t\r\n")) : null
  secret_key = local.has_keys ? sensitive(trim(local.s3.secret_key, "\ufeff \t\r\n")) : null

  store = !local.has_s3 ? null : {
    bucket   = local.s3.bucket
    prefix   = trim(local.s3.prefix, "/") == "" ? "" : "${trim(local.s3.prefix, "/")}/"
    region   = local.s3.region
    endpoint = local.s3.endpoint == null ? null : trimsuffix(local.s3.endpoint, "/")
    # A wildcard certificate has no room for a dotted name.
    use_path_style = coalesce(local.s3.use_path_style, local.s3.endpoint != null) || strcontains(local.s3.bucket, ".")
    instance_role  = !local.has_keys && coalesce(local.s3.instance_role, var.instance_role)
  }

  shared_settings = merge({
    stem       = local.stem
    every      = local.every
    tick       = local.tick
    keep       = var.etcd_backups.keep
    recipients = join(" ", local.recipients)
    directory  = local.directory
    bucket     = null
    work       = local.work
    etcd_data  = var.paths.data
    etcdctl    = var.paths.etcdctl
    etcd_ca    = var.paths.ca
    etcd_cert  = var.paths.cert
    etcd_key   = var.paths.key
    }, [for store in [local.store] : {
      bucket        = store.bucket
      prefix        = store.prefix
      region        = store.region
      endpoint      = store.endpoint
      path_style    = store.use_path_style
      instance_role = store.instance_role
      ca_file       = local.has_ca ? "${local.settings}/ca.crt" : null
      keys_file     = local.has_keys ? "${local.settings}/credentials" : "/root/.aws/credentials"
  } if local.has_s3]...)
  settings_text = join("", [for name, value in local.shared_settings : "${name}='${replace(value == null ? "" : tostring(value), "'", "'\\''")}'\n"])

  # Whether there are keys or a CA may be unknown in a plan, so their files are there either way, if only empty.
  files = {
    script      = { is_wanted = true, path = local.program, mode = "0755" }
    unit        = { is_wanted = true, path = local.unit, mode = "0644" }
    settings    = { is_wanted = true, path = "${local.settings}/settings", mode = null }
    s3          = { is_wanted = local.has_s3, path = "${local.program}-s3", mode = "0755" }
    ca          = { is_wanted = local.has_s3, path = "${local.settings}/ca.crt", mode = null }
    credentials = { is_wanted = local.has_s3, path = "${local.settings}/credentials", mode = "0600" }
  }
  contents = {
    script      = file("${path.module}/etcd-backup")
    unit        = templatefile("${path.module}/etcd-backup@.service.tera", { program = local.program })
    s3          = file("${path.module}/etcd-backup-s3")
    ca          = local.has_ca ? local.s3.ca_cert_pem : ""
    credentials = local.has_keys ? "[default]\naws_access_key_id = ${local.access_key}\naws_secret_access_key = ${local.secret_key}\n" : ""
  }
  wanted   = [for name, file in local.files : name if file.is_wanted]
  programs = ["age", "age-keygen"]

  delivered = {
    for name, node in var.nodes : name => [
      for path in concat([for file in local.wanted : local.files[file].path], formatlist("/opt/kprov/bin/%s", local.programs)) :
      "file ${path} on ${node.fqdn}"
    ]
  }
}

data "release_binary" "program" {
  for_each = toset([for pair in setproduct(local.programs, distinct([for node in var.nodes : node.arch])) : join("/", pair)])

  name      = split("/", each.key)[0]
  arch      = split("/", each.key)[1]
  version   = var.age.version
  directory = var.age.directory
  mirror    = var.age.mirror

  defer_download = true
}

resource "host_file" "program" {
  for_each = { for pair in setproduct(keys(var.nodes), local.programs) : join("/", pair) => { node = pair[0], name = pair[1], release = "${pair[1]}/${var.nodes[pair[0]].arch}" } }

  host          = var.hosts[each.value.node]
  path          = "/opt/kprov/bin/${each.value.name}"
  source        = data.release_binary.program[each.value.release].path
  source_sha256 = data.release_binary.program[each.value.release].sha256
  mode          = "0755"
}

resource "host_file" "backup" {
  for_each = { for pair in setproduct(keys(var.nodes), local.wanted) : join("/", pair) => { node = pair[0], file = pair[1] } }

  host    = var.hosts[each.value.node]
  path    = local.files[each.value.file].path
  mode    = local.files[each.value.file].mode
  content = each.value.file == "settings" ? "node='${each.value.node}'\n${local.settings_text}" : local.contents[each.value.file]
}

resource "host_service" "backup_timer" {
  for_each = var.nodes

  host            = var.hosts[each.key]
  name            = "etcd-backup.timer"
  unit            = templatefile("${path.module}/etcd-backup.timer.tera", { tick = local.tick })
  files           = [local.unit]
  needs           = concat(local.delivered[each.key], each.value.needs)
  wipe_on_destroy = [local.work, "/run/kprov/etcd-backup"]
  timeout         = var.timeout
}

resource "etcd_backups" "this" {
  cluster    = var.cluster.id
  program    = local.program
  stem       = local.stem
  every      = "${local.every}s"
  recipients = local.recipients
  directory  = local.directory

  dynamic "s3" {
    for_each = local.has_s3 ? ["s3"] : []

    content {
      bucket         = local.store.bucket
      prefix         = local.store.prefix
      region         = local.store.region
      endpoint       = local.store.endpoint
      use_path_style = local.store.use_path_style
      instance_role  = local.store.instance_role
      ca_cert_pem    = local.s3.ca_cert_pem
      access_key     = local.access_key
      secret_key     = local.secret_key
    }
  }

  watches = flatten([for name, node in var.nodes : concat(local.delivered[name], ["service etcd-backup.timer on ${node.fqdn}"])])
  needs   = var.needs
  timeout = var.timeout
}
