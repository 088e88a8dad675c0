# A platform's nodes: those that are named and those that pools make, each with what its pool gives it.

locals {
  # A range has at most 1,024 numbers.
  counted = merge([
    for name, pool in var.pools : {
      for number in flatten([for from in range(0, coalesce(pool.count, 0), 1000) : range(from + 1, min(from + 1000, pool.count) + 1)]) :
      "${name}-${number}" => { pool = name, number = number, slot = number - 1 }
    }
  ]...)

  # Spares take a pool's addresses from the end, so that no count moves them.
  spare_names = { for name, pool in var.pools : name => [for at in range(pool.max_surge) : "${name}-surge-${at + 1}"] if pool.max_surge > 0 }
  spares = merge([
    for name, names in local.spare_names :
    { for at, spare in names : spare => { pool = name, number = at + 1, slot = length(local.pools[name].addresses) - at - 1 } }
  ]...)
  spare_counts = { for name, _ in local.spare_names : name => data.rollout_spares.this[0].counts[local.groups[name]] }
  idle_spares  = { for name, spare in local.spares : name => spare if spare.number > local.spare_counts[spare.pool] }

  groups = { for name, _ in var.pools : name => "pool ${name}" }

  adding = [for key, default in var.machine : key if default == []]
  blank  = merge({ for key, _ in var.machine : key => null }, { for key in local.adding : key => [] })
  bare   = merge(local.blank, { roles = null, labels = null, taints = null, node_config = null })
  pools  = { for name, pool in var.pools : name => merge(local.blank, { addresses = [] }, pool) }

  made = merge(local.counted, local.spares)
  own  = merge({ for name, made in local.made : name => merge(local.bare, { pool = made.pool }) }, { for name, node in var.nodes : name => node })

  inherited = {
    for name, node in local.own : name => merge(
      node,
      { for key in local.adding : key => concat(local.pools[node.pool][key], node[key]) },
      { for key, _ in var.machine : key => node[key] != null ? node[key] : local.pools[node.pool][key] if !contains(local.adding, key) },
      {
        roles            = node.roles != null ? node.roles : local.pools[node.pool].roles
        labels           = merge(local.pools[node.pool].labels, node.labels)
        pool_node_config = local.pools[node.pool].node_config

        # A node takes one taint for each key and effect.
        taints = concat([
          for taint in local.pools[node.pool].taints : taint
          if !contains([for own in coalesce(node.taints, []) : try(replace(own, "/=[^:]*/", ""), "")], replace(taint, "/=[^:]*/", ""))
        ], coalesce(node.taints, []))
      },
    ) if node.pool != null
  }

  addressed = {
    for name, made in local.made : name => {
      address = local.own[name].address != null ? local.own[name].address : local.pools[made.pool].addresses[made.slot]
    } if length(local.pools[made.pool].addresses) > 0
  }

  taken_addresses = setintersection(
    [for name, _ in local.spares : local.addressed[name].address if contains(keys(local.addressed), name)],
    length(local.addressed) == 0 ? [] : compact([for node in var.nodes : node.address]),
  )

  whole = {
    for name, node in merge(local.own, local.inherited) : name => merge(
      { pool_node_config = null, number = lookup(local.made, name, { number = null }).number },
      node,
      { for key, default in var.machine : key => node[key] != null ? node[key] : default if default != null && default != [] },
      lookup(local.addressed, name, {}),
    )
  }
}

data "rollout_spares" "this" {
  count = length(local.spare_names) > 0 ? 1 : 0

  cluster = var.name
  names   = { for name, names in local.spare_names : local.groups[name] => names }
}

output "nodes" {
  description = "The nodes of this plan, by name. One that a pool makes has a `number`, counting from 1."
  value       = { for name, node in local.whole : name => node if !contains(keys(local.idle_spares), name) }
}

output "spares" {
  description = "The spare nodes that pools may have, whether or not this plan has them."
  value       = { for name, _ in local.spares : name => local.whole[name] }

  precondition {
    code          = "duplicate-address"
    condition     = length(local.taken_addresses) == 0
    error_message = "A spare of a pool takes the last of its addresses, and ${join(", ", local.taken_addresses)} belongs to a node. Give the pool another."
  }
}

output "groups" {
  description = "Each pool's rollout group: its `name`, and how many of its workers share a wave. Each spare makes room for one more."
  value = {
    for name, pool in var.pools : name => {
      name            = local.groups[name]
      max_unavailable = max(1, lookup(local.spare_counts, name, 0) + coalesce(pool.max_unavailable, pool.max_surge > 0 ? 0 : var.max_unavailable_workers))
    }
  }
}
