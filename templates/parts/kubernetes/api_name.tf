# A new api_name takes two applies. The first adds it to the certificates and to DNS, and then moves the workers over.
# The second drops the old name, which by then no node uses.

data "stored_values" "api_name" {
  resource  = "kubernetes_health.this"
  attribute = "api_name"
}

data "stored_values" "kubeconfig_servers" {
  resource  = "host_file.kubeconfig"
  attribute = "content"
  pattern   = "server: \"?https://([^:\"]*[a-z][^:\"]*):"
}

data "stored_values" "controller_addresses" {
  resource  = "host_service.kube_apiserver"
  attribute = "unit"
  pattern   = "--advertise-address=([0-9.]+)"
}

locals {
  api_keeps_its_controller = (
    !contains(values(nonsensitive(data.stored_values.controller_addresses.values)), local.steady_api_name) ? true :
    contains([for name, _ in local.controllers : var.addresses[name]], local.steady_api_name)
  )

  api_names_in_use = distinct(concat(values(data.stored_values.api_name.values), values(nonsensitive(data.stored_values.kubeconfig_servers.values))))
  former_api_names = [for name in local.api_names_in_use : name if name != var.api_name]

  # Every API server answers to this one, all through the apply.
  steady_api_name = try(data.stored_values.api_name.values[""], local.former_api_names[0], var.api_name)
}

# A name's DNS records keep their addresses in state for as long as they last. Those of the first name have no suffix.
resource "terraform_data" "first_api_name" {
  input = local.steady_api_name

  lifecycle {
    ignore_changes = [input]
  }
}

check "api_name" {
  assert {
    code          = "api-name-moving"
    condition     = length(local.former_api_names) == 0 || data.fixed_settings.this.cluster != var.name
    error_message = "This plan moves the nodes to ${var.api_name}, and keeps ${join(" and ", local.former_api_names)} working. Hand out the new kubeconfig, then apply again to drop the old name."
  }
}

output "api_names" {
  description = "The names that must lead to the API servers, each under a lasting suffix for the keys of its records."
  value       = { for name in concat([var.api_name], local.former_api_names) : (name == terraform_data.first_api_name.input ? "" : "/${name}") => name }
}

output "steady_api_name" {
  description = "The name that works all through this apply: api_name, unless the nodes are only now moving to that."
  value       = local.steady_api_name
}
