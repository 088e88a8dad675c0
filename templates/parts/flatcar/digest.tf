# What tells whether a machine in service is out of date. It depends on the inputs alone, so that main.tf and
# features.tf can change without replacing any machine.
#
# It is the config as kprov 0.1.0 wrote it, because that is all the state has of the machines that it made. Never change
# what it gives for inputs that exist. A new input joins it only where it is not at its default.

locals {
  identity_files = merge(
    { "/etc/hostname" = "${var.fqdn}\n", "/etc/flatcar/update.conf" = "REBOOT_STRATEGY=off\n" },
    var.network == null ? {} : {
      "/etc/systemd/network/10-kprov.network" = join("\n", concat(
        ["[Match]", var.network.mac == null ? "Name=${var.network.interface}" : "MACAddress=${var.network.mac}", "Type=ether"],
        ["", "[Network]", "Address=${var.network.address}"],
        formatlist("Gateway=%s", compact([var.network.gateway])),
        formatlist("DNS=%s", var.network.dns),
        formatlist("Domains=%s", var.network.search),
        [""],
      ))
    },
  )

  identity_user = {
    name                = var.ssh_user
    groups              = contains(["core", "root"], var.ssh_user) ? [] : ["sudo"]
    ssh_authorized_keys = distinct([for key in var.ssh_authorized_keys : trimspace(key)])
  }
}

data "ct_config" "identity" {
  strict = true

  content = jsonencode({
    variant          = "flatcar"
    version          = "1.0.0"
    kernel_arguments = { should_exist = distinct(var.kernel_args) }
    storage = {
      files = [for path, text in local.identity_files : { path = path, mode = 420, overwrite = true, contents = { inline = text } }]
    }
  })

  snippets = concat(var.snippets, [jsonencode({ variant = "flatcar", version = "1.0.0", passwd = { users = [local.identity_user] } })])
}

output "digest" {
  description = "What a machine's `ignition_digest` takes. It follows every input but `features` and `delivered_keys`, and is the same in every release of kprov."
  value       = data.ct_config.identity.fingerprint
}
