# The Ignition config of a Flatcar node: a name, a login and a network. It holds no secret; the
# cluster's keys and programs follow over SSH, into /etc and /opt since /usr is read-only.
#
# The cluster modules judge a machine by digest.tf, so a change here reaches only new machines. A caller that passes
# `ignition` without `digest` is judged by these bytes, and its machines would be replaced.

locals {
  files = merge(
    {
      "/etc/hostname" = "${var.fqdn}\n"

      # Flatcar would reboot into each update by itself, on every etcd member at once.
      "/etc/flatcar/update.conf" = "REBOOT_STRATEGY=off\n"
    },
    var.network == null ? {} : {
      "/etc/systemd/network/10-kprov.network" = join("\n", concat(
        ["[Match]", var.network.mac == null ? "Name=${var.network.interface}" : "MACAddress=${var.network.mac}", "Type=ether"],
        ["", "[Network]", "Address=${var.network.address}"],
        [for gateway in compact([var.network.gateway]) : "Gateway=${gateway}"],
        [for server in var.network.dns : "DNS=${server}"],
        [for domain in var.network.search : "Domains=${domain}"],
        [""],
      ))
    },
  )

  # JSON is YAML, and it quotes whatever it is given.
  system = jsonencode({
    variant          = "flatcar"
    version          = "1.0.0"
    kernel_arguments = { should_exist = distinct(var.kernel_args) }
    storage = {
      files = [for path, text in local.files : { path = path, mode = 420, overwrite = true, contents = { inline = text } }]
    }
  })

  login = jsonencode({
    variant = "flatcar"
    version = "1.0.0"
    passwd = {
      users = [{
        name                = var.ssh_user
        groups              = contains(["core", "root"], var.ssh_user) ? [] : ["sudo"]
        ssh_authorized_keys = distinct([for key in concat(var.ssh_authorized_keys, var.delivered_keys) : trimspace(key)])
      }]
    }
  })
}

# The keys may be unknown until apply. Without them, a mistake in a snippet already fails the plan.
data "ct_config" "snippets" {
  count = length(var.snippets) > 0 ? 1 : 0

  content  = local.system
  snippets = var.snippets
  strict   = true
}

data "ct_config" "node" {
  content  = local.system
  snippets = concat(var.snippets, [local.login], local.features)
  strict   = true
}

output "ignition" {
  description = "The Ignition config."
  value       = data.ct_config.node.rendered
}

output "merges_configs" {
  description = "Whether a snippet has Ignition merge another config, whose content kprov doesn't know."
  value       = anytrue([for config in data.ct_config.snippets : can(jsondecode(config.rendered).ignition.config.merge[0])])
}
