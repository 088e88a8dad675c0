# What the rules of `pools` judge by. None of it may read that input, which has no value until they have passed.

locals {
  # The named nodes that look like a pool's, as web-2 does.
  numbered = {
    for name, _ in var.nodes : name => { pool = regex("^(.+)-[0-9]+$", name)[0], number = tonumber(regex("[0-9]+$", name)) }
    if length(regexall("^.+-[1-9][0-9]{0,5}$", name)) > 0
  }
  stems = { for name, made in local.numbered : made.pool => name... }

  # By pool, the roles that its nodes have of their own.
  own_roles = { for node in var.nodes : node.pool => node.roles... if node.pool != null && node.roles != null }

  control_plane = trimprefix(var.kubernetes_version, "v")
  minor         = tonumber(split(".", local.control_plane)[1])
  patch         = tonumber(regex("^[0-9]+", split(".", local.control_plane)[2]))
}
