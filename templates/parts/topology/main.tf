# Names and rollout units. Everything here comes from variables alone, so any resource may use it
# without waiting for another node.

locals {
  domain = var.domain == null ? null : lower(trimsuffix(var.domain, "."))
  suffix = var.domain == null ? "" : ".${local.domain}"

  groups = merge({ for pool in var.pools : pool.name => { order = 2, max_unavailable = pool.max_unavailable } }, {
    etcd        = { order = 0, max_unavailable = 1 }
    controllers = { order = 1, max_unavailable = 1 }
    workers     = { order = 2, max_unavailable = var.max_unavailable_workers }
  })

  group_of = {
    for name, node in var.nodes :
    name => contains(node.roles, "etcd") ? "etcd" : contains(node.roles, "controller") ? "controllers" : node.pool == null ? "workers" : var.pools[node.pool].name
  }
}

output "domain" {
  description = "The domain, in lower case and without a final dot."
  value       = local.domain
}

output "api_name" {
  description = "The DNS name of the Kubernetes API."
  value       = lower(trimsuffix(coalesce(var.api_name, "${var.name}-api${local.suffix}"), "."))
}

output "etcd_name" {
  description = "The domain under which etcd looks for SRV records. It holds the cluster's name, so clusters can share a zone."
  value       = "${var.name}-etcd${local.suffix}"
}

output "nodes" {
  description = "Each node's fqdn, roles, arch, labels and taints, and the rollout argument for its machine. With no domain, a node that is given no fqdn has its bare name there."
  value = {
    for name, node in var.nodes : name => merge({
      #forward node.hcl
      }, {
      fqdn    = lower(trimsuffix(coalesce(node.fqdn, "${name}${local.suffix}"), "."))
      roles   = setintersection(node.roles, ["etcd", "controller", "worker"])
      arch    = node.arch
      labels  = coalesce(node.labels, {})
      taints  = coalesce(node.taints, [])
      rollout = merge({ cluster = var.name, unit = name, group = local.group_of[name] }, local.groups[local.group_of[name]])

      pool_node_config = node.pool_node_config
    })
  }
}
