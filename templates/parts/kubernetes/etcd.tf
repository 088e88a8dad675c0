# etcd. A member's unit says nothing of the other members: what it needs to found or join the cluster
# is in an environment file, which is written once.

locals {
  etcd_srv        = var.etcd_discovery == "srv"
  etcd_data       = "/var/lib/etcd"
  etcd_hosts      = { for name, node in local.etcd_nodes : name => can(local.named_nodes[name]) ? node.fqdn : var.addresses[name] }
  etcd_peer_urls  = { for name, host in local.etcd_hosts : name => "https://${host}:2380" }
  etcd_urls       = { for name, host in local.etcd_hosts : name => "https://${host}:2379" }
  etcd_srv_name   = "_etcd-server-ssl._tcp.${var.etcd_name}"
  etcd_srv_values = [for node in local.etcd_nodes : "0 0 2380 ${node.fqdn}."]

  # These ride out a slow disk or a busy host. A member with etcd's own 1,000 ms still hears four heartbeats in a
  # timeout, so they can be rolled out. etcd refuses a pair that doesn't fit, so whoever sets one decides both.
  etcd_timings = {
    for flag, value in { heartbeat-interval = 250, election-timeout = 2500 } : flag => value
    if length(setintersection(keys(local.given_flags.etcd), ["heartbeat-interval", "election-timeout"])) == 0
  }

  etcd_shared_flags = merge(local.etcd_timings, {
    data-dir              = local.etcd_data
    listen-client-urls    = "https://0.0.0.0:2379"
    listen-peer-urls      = "https://0.0.0.0:2380"
    listen-metrics-urls   = "http://127.0.0.1:2381"
    client-cert-auth      = true
    trusted-ca-file       = local.authority_files.etcd
    cert-file             = local.cert.etcd-server
    key-file              = local.key.etcd-server
    peer-client-cert-auth = true
    peer-trusted-ca-file  = local.authority_files.etcd
    peer-cert-file        = local.cert.etcd-peer
    peer-key-file         = local.key.etcd-peer
    snapshot-count        = 10000
  })

  etcd_credentials = [local.authority_files.etcd, local.cert.etcd-server, local.key.etcd-server, local.cert.etcd-peer, local.key.etcd-peer]
  etcd_files       = concat(["${local.bin}/etcd"], local.etcd_credentials)
}

resource "etcd_cluster" "this" {
  name          = var.name
  members       = local.etcd_peer_urls
  discovery_srv = local.etcd_srv ? var.etcd_name : null
  ca_cert_pem   = local.bundles.etcd
  ca_key_pem    = local.signers.etcd.key_pem

  data_key_digest = local.encryption_key_digest

  lifecycle {
    precondition {
      code          = "state-missing"
      condition     = length(local.stored.members) == 0 || length(local.stored.name) > 0
      error_message = format(local.lost_record, "etcd")
    }
  }
}

resource "etcd_membership" "this" {
  cluster  = etcd_cluster.this.id
  quota    = try(parseint(local.given_flags.etcd["quota-backend-bytes"], 10), null)
  provides = [local.etcd_writes]
  timeout  = var.timeout
}

resource "gate_dns" "etcd_name" {
  for_each = { for name, node in local.etcd_nodes : name => node if can(local.named_nodes[name]) }

  host     = var.hosts[each.key]
  name     = each.value.fqdn
  type     = "A"
  provides = ["etcd's name resolving on ${each.value.fqdn}"]
  timeout  = var.timeout
}

# A learner is added only when all that remains is to start it.
resource "etcd_join" "node" {
  for_each = local.etcd_nodes

  cluster    = etcd_cluster.this.id
  host       = var.hosts[each.key]
  name       = each.key
  peer_url   = local.etcd_peer_urls[each.key]
  client_url = local.etcd_urls[each.key]
  data_dir   = local.etcd_data
  service    = "etcd.service"
  etcdutl    = "${local.bin}/etcdutl"

  needs = concat(
    can(local.named_nodes[each.key]) ? ["etcd's name resolving on ${each.value.fqdn}"] : [],
    lookup(local.handed_over, "${each.key}/etcd", []),
    ["etcd's account on ${each.value.fqdn}", "firewall of ${each.value.fqdn}"],
    [for path in concat(local.etcd_files, ["${local.bin}/etcdutl"]) : "file ${path} on ${each.value.fqdn}"],
  )
}

# A founder that saw only part of the set would found a different cluster. Joiners don't use SRV.
resource "gate_dns" "etcd_srv" {
  for_each = { for name, node in local.etcd_nodes : name => node if local.etcd_srv }

  host            = var.hosts[each.key]
  name            = local.etcd_srv_name
  type            = "SRV"
  values          = etcd_join.node[each.key].founder ? local.etcd_srv_values : null
  resolve_targets = etcd_join.node[each.key].founder
  once            = true
  provides        = ["etcd's SRV records resolving on ${each.value.fqdn}"]
  timeout         = var.timeout
}

resource "host_file" "etcd_environment" {
  for_each = local.etcd_nodes

  host    = var.hosts[each.key]
  path    = "${local.etc}/etcd.env"
  content = etcd_join.node[each.key].environment
  mode    = "0644"
}

resource "host_service" "etcd" {
  for_each = local.etcd_nodes

  host    = var.hosts[each.key]
  name    = "etcd.service"
  private = true
  files   = concat(local.etcd_files, ["${local.etc}/etcd.env"])
  needs   = compact([local.etcd_snapshot, "etcd's account on ${each.value.fqdn}", local.etcd_srv ? "etcd's SRV records resolving on ${each.value.fqdn}" : ""])

  flag_files = local.flag_files.etcd

  # etcd reports that it has started only once it has quorum, which etcd_member waits for.
  wait            = false
  wipe_on_destroy = [local.etcd_data, "/etc/systemd/system/etcd.service.d"]
  timeout         = var.timeout

  unit = templatefile("${path.module}/units/daemon.service.tera", {
    description = "etcd"
    after       = []
    settings    = concat(["Type=notify", "TimeoutStartSec=0", "EnvironmentFile=${local.etc}/etcd.env"], local.etcd_account_settings)
    program     = "${local.bin}/etcd"
    arguments   = local.arguments.etcd[each.key]
  })
}

resource "etcd_member" "node" {
  for_each = local.etcd_nodes

  cluster = etcd_cluster.this.id
  host    = var.hosts[each.key]
  join    = etcd_join.node[each.key].id
  name    = each.key
  service = "etcd.service"
  version = local.versions.etcd
  timeout = var.timeout

  # On a controller, the node's gate sees that it lasts.
  stay_up = contains(each.value.roles, "controller") ? null : "10s"
}
