# A cluster's DNS records. Each node owns its one value in the shared sets, so replacing a node
# touches no record of another.

locals {
  records = merge(
    { for name, node in var.nodes : "${name}/address" => { node = name, name = node.fqdn, type = "A" } },
    merge([
      for suffix, api_name in var.api_name == null ? var.api_names : tomap({ "" = var.api_name }) : {
        for name, node in var.nodes : "${name}/api${suffix}" => { node = name, name = api_name, type = "A" } if contains(node.roles, "controller")
      }
    ]...),
    {
      for name, node in var.nodes : "${name}/etcd" => { node = name, name = "_etcd-server-ssl._tcp.${var.etcd_name}", type = "SRV" }
      if var.etcd_name != null && contains(node.roles, "etcd")
    },
  )

  node_of = { for name, node in var.nodes : node.fqdn => name... }
  shared_names = distinct(flatten([
    for key, record in local.records : [for name in lookup(local.node_of, record.name, []) : name if name != record.node]
    if !endswith(key, "/address")
  ]))

  values = {
    for key, record in local.records :
    key => record.type == "SRV" ? "0 0 2380 ${var.nodes[record.node].fqdn}." : var.addresses[record.node]
  }
}

resource "dns_zone" "this" {
  count = var.enabled ? 1 : 0

  name       = var.zone.name
  server     = var.zone.server
  port       = var.zone.port
  tsig       = var.zone.tsig
  file       = var.zone.file
  via        = var.zone.via
  machine_id = var.zone.machine_id
}

resource "dns_record" "node" {
  for_each = { for key, record in local.records : key => record if var.enabled }

  zone    = dns_zone.this[0].id
  name    = each.value.name
  type    = each.value.type
  value   = local.values[each.key]
  ttl     = var.ttl
  prune   = true
  rollout = var.nodes[each.value.node].rollout

  lifecycle {
    precondition {
      condition     = local.values[each.key] != null
      error_message = "kprov writes the DNS records, so it needs an address for ${each.value.node}. Give the node one, or leave out dns if the names already resolve."
    }
  }
}

output "records" {
  description = "The records that the cluster needs, one value each: node, name, type and value."
  value       = { for key, record in local.records : key => merge(record, { value = local.values[key] }) }

  precondition {
    condition     = !var.enabled || length(local.shared_names) == 0
    error_message = "api_name is also the name of the node ${join(", ", local.shared_names)}, which would then lead to other machines. Give the API a name of its own."
  }
}
