# What a pool asks for and its nodes cannot do. The output `nodes` refuses each of these.

locals {
  # By pool, the roles that it gives and those that its nodes have of their own.
  own_roles = { for node in var.nodes : node.pool => node.roles... if node.pool != null && node.roles != null }
  role_sets = { for name, pool in var.pools : name => distinct(concat([pool.roles], lookup(local.own_roles, name, []))) }

  with_members   = [for name, sets in local.role_sets : name if anytrue([for roles in sets : contains(roles, "etcd") || contains(roles, "controller")])]
  with_api       = [for name, sets in local.role_sets : name if anytrue([for roles in sets : contains(roles, "controller")])]
  with_bare_etcd = [for name, sets in local.role_sets : name if anytrue([for roles in sets : roles == toset(["etcd"])])]

  control_plane = trimprefix(var.kubernetes_version, "v")
  own_versions = {
    for name, pool in var.pools : name => trimprefix(pool.kubernetes_version, "v")
    if trimprefix(coalesce(pool.kubernetes_version, local.control_plane), "v") != local.control_plane
  }
  parsed = {
    for version in distinct(concat([local.control_plane], values(local.own_versions))) :
    version => { minor = tonumber(split(".", version)[1]), patch = tonumber(regex("^[0-9]+", split(".", version)[2])) }
  }
  own_minor = local.parsed[local.control_plane].minor

  too_new = {
    for name, version in local.own_versions : name => version
    if local.parsed[version].minor == local.own_minor ? local.parsed[version].patch > local.parsed[local.control_plane].patch : local.parsed[version].minor > local.own_minor
  }
  too_old = { for name, version in local.own_versions : name => version if local.parsed[version].minor < local.own_minor - 3 }

  unsupported = [for name, version in local.own_versions : name if local.parsed[version].minor < 30]
  tied        = [for name in distinct(concat(local.with_api, local.with_bare_etcd)) : name if can(local.own_versions[name])]
  too_wide    = [for name in local.with_members : name if coalesce(var.pools[name].max_unavailable, 1) > 1]
  no_spares   = [for name in local.with_members : name if var.pools[name].max_surge > 0]
  no_kubelet = [
    for name in local.with_bare_etcd : name
    if length(var.pools[name].labels) + length(var.pools[name].taints) + try(length(var.pools[name].kubelet_config), 1) > 0
  ]
}
