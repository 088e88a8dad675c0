# A cluster on physical machines, which network-boot from matchbox or `kprov serve` and install Flatcar.

locals {
  addresses = { for name, node in local.nodes : name => node.address }

  platform = {
    static_addresses  = true
    flatcar           = true
    container_runtime = "system"
    external_dns      = var.dns == null
    first_boot_text   = join("\n", concat(var.snippets, flatten([for node in local.nodes : node.snippets])))
    node_ranges       = distinct([for network in local.static_networks : cidrsubnet(network.address, 0, 0) if network != null])
  }

  # Clusters can share a boot server, whatever they call their nodes.
  boot_names = { for name, node in module.topology.nodes : name => "${var.name}.${node.fqdn}" }

  macs        = { for name, node in local.nodes : name => join(":", regexall("[0-9a-f]{2}", lower(node.mac))) }
  disks       = { for name, node in local.nodes : name => coalesce(node.disk, var.disk, "/dev/sda") }
  kernel_args = { for name, node in local.nodes : name => concat(var.kernel_args, node.kernel_args) }
  networks    = { for name, node in local.nodes : name => node.network != null ? node.network : var.network }
  use_agent   = var.bastion == null ? false : var.bastion.private_key == null

  static_networks = {
    for name, network in local.networks : name => network == null ? null : {
      address = "${local.nodes[name].address}/${network.prefix_length}"
      mac     = local.macs[name]
      gateway = network.gateway
      dns     = network.dns
      search  = network.search
    }
  }
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

module "os" {
  source   = "kprov/flatcar"
  for_each = local.nodes

  fqdn                = module.topology.nodes[each.key].fqdn
  ssh_authorized_keys = [tls_private_key.ssh.public_key_openssh]
  delivered_keys      = var.ssh_authorized_keys
  network             = local.static_networks[each.key]
  kernel_args         = local.kernel_args[each.key]
  snippets            = concat(var.snippets, each.value.snippets)
  features            = ["dhcp-by-mac", "local-dns"]
}

module "installer_os" {
  source   = "kprov/flatcar"
  for_each = local.nodes

  fqdn                = module.topology.nodes[each.key].fqdn
  ssh_authorized_keys = [tls_private_key.ssh.public_key_openssh]
  delivered_keys      = var.ssh_authorized_keys
  network             = local.static_networks[each.key]
  features            = ["local-dns"]
}

resource "metal_machine" "node" {
  for_each = local.nodes

  name            = each.key
  mac             = each.value.mac
  address         = each.value.address
  disk            = local.disks[each.key]
  same_disk_as    = try(data.matchbox_boot_disk.node[each.key].holds_os, false) ? local.was.disk[each.key] : null
  only_if_empty   = coalesce(each.value.disk, var.disk, "unnamed") == "unnamed"
  ignition        = module.os[each.key].ignition
  ignition_digest = module.os[each.key].digest
  rollout         = module.topology.nodes[each.key].rollout

  lifecycle {
    # kprov has no other way to put a new key of its own on the machine.
    replace_triggered_by = [tls_private_key.ssh.public_key_openssh]

    precondition {
      code          = "duplicate-mac"
      condition     = length(local.mac_rivals[each.key]) == 0 || contains(local.mac_rivals[each.key], each.key)
      error_message = "The mac of ${each.key} still belongs to ${join(", ", local.mac_rivals[each.key])}. Remove that node or change its mac, apply, and then give it to ${each.key}."
    }

    precondition {
      code          = "duplicate-address"
      condition     = length(local.address_rivals[each.key]) == 0 || contains(local.address_rivals[each.key], each.key)
      error_message = "The address of ${each.key} still belongs to ${join(", ", local.address_rivals[each.key])}. Remove that node or change its address, apply, and then give it to ${each.key}."
    }
  }
}

module "pxe" {
  source   = "kprov/pxe"
  for_each = local.nodes

  name               = local.boot_names[each.key]
  installer_ignition = module.installer_os[each.key].ignition
  http_endpoint      = var.http_endpoint
  os                 = var.os
  arch               = module.topology.nodes[each.key].arch
  kernel_args        = local.kernel_args[each.key]

  machine = {
    id                  = metal_machine.node[each.key].id
    normalized_mac      = metal_machine.node[each.key].normalized_mac
    disk                = metal_machine.node[each.key].disk
    only_if_empty       = metal_machine.node[each.key].only_if_empty
    identified_ignition = metal_machine.node[each.key].identified_ignition
  }
}

locals {
  # A machine that was installed without a digest keeps its config until that really changes.
  config_digests = {
    for name, machine in metal_machine.node : name => machine.ignition_digest != null ? machine.ignition_digest : sha256(machine.ignition)
  }
}

resource "matchbox_install" "node" {
  for_each = local.nodes

  name          = "${local.boot_names[each.key]}.boot"
  mac           = metal_machine.node[each.key].normalized_mac
  install_id    = metal_machine.node[each.key].id
  profile       = module.pxe[each.key].installer_profile
  config_digest = local.config_digests[each.key]
  http_endpoint = var.http_endpoint
  address       = each.value.address
  private_key   = tls_private_key.ssh.private_key_openssh
  agent         = local.use_agent
  bastion       = var.bastion
  timeout       = var.install_timeout
  rollout       = module.topology.nodes[each.key].rollout
}

resource "ssh_host" "node" {
  for_each = local.nodes

  name        = module.topology.nodes[each.key].fqdn
  address     = each.value.address
  machine_id  = matchbox_install.node[each.key].id
  host_key    = matchbox_install.node[each.key].host_key
  user        = "core"
  private_key = tls_private_key.ssh.private_key_openssh
  agent       = local.use_agent
  bastion     = var.bastion
  timeout     = var.timeout
  rollout     = module.topology.nodes[each.key].rollout
}

module "keys" {
  source = "kprov/authorized_keys"

  hosts          = { for name, _ in local.nodes : name => ssh_host.node[name].id }
  own_key        = tls_private_key.ssh.public_key_openssh
  keys           = var.ssh_authorized_keys
  merges_configs = { for name, _ in local.nodes : name => module.os[name].merges_configs }
}
