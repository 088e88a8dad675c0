# A cluster that `kprov adopt` has put in state. Its kube-proxy, cluster DNS and pod network stay its own.
#
# Only `adopt` puts these objects in state, and they are declared for as long as they are there. All that kprov does on
# an adopted host follows its preflight, which follows its host_takeover, and so comes in the node's turn.

data "stored_values" "adoption" {
  for_each = {
    record   = ["terraform_data.adoption", "input"]
    nodes    = ["host_takeover.node", "pending"]
    programs = ["host_handover.program", "pending"]
    rights   = ["kubernetes_manifests.rbac", "field_manager"]
  }

  resource  = each.value[0]
  attribute = each.value[1]
}

locals {
  inheritance = { for name, found in data.stored_values.adoption : name => nonsensitive(found.values) }
  adopted     = length(local.inheritance.record) > 0

  # cluster/src/adoption/seed.rs writes this.
  adoption = jsondecode(lookup(local.inheritance.record, "0", "{}"))

  adopted_nodes = { for name, node in var.nodes : name => node if can(local.inheritance.nodes[name]) }
  handovers = merge([
    for program, nodes in local.runs_on : {
      for name, node in nodes : "${name}/${program}" => { node = name, fqdn = node.fqdn, program = program }
      if can(local.inheritance.programs["${name}/${program}"])
    }
  ]...)

  # What a service needs so that the program of the same name is out of its way, by node and program.
  handed_over = { for key, it in local.handovers : key => ["kubeadm's ${it.program} stopped on ${it.fqdn}"] }

  # Until the last program is kprov's, state has no other record of what the nodes run with.
  awaits_takeover = contains(values(local.inheritance.programs), "true")
  takeover_values = {
    kubernetes_version = local.kubernetes_version
    control_plane      = var.control_plane
    kube_proxy         = var.kube_proxy
    pod_cidr           = local.pod_cidr
    service_cidr       = local.service_cidr
    node_prefix_length = var.node_prefix_length
    cluster_domain     = var.cluster_domain
    api_port           = var.platform.api_port
    api_proxy_port     = var.platform.api_proxy_port

    "versions.etcd"               = local.versions.etcd
    "kubelet_config.cgroupDriver" = local.kubelet_settings.cgroupDriver
    "kubelet_config.clusterDNS"   = try(join(",", local.kubelet_settings.clusterDNS), null)

    "kubelet_config.staticPodPath" = try(local.kubelet_settings.staticPodPath, null)
    "extra_flags.kubelet.root-dir" = lookup(local.spelt_flags.kubelet, "root-dir", null)
  }
  takeover_flags = {
    for flag in ["api-audiences", "encryption-provider-config", "etcd-prefix", "etcd-servers-overrides", "kubelet-certificate-authority", "service-account-issuer"] :
    "extra_flags.kube-apiserver.${flag}" => lookup(local.planned_flags.kube-apiserver, flag, null)
  }
  adoption_settings = concat(
    [
      for name, value in merge(local.takeover_values, local.takeover_flags) : {
        name    = name
        value   = tostring(value)
        was     = [tostring(local.adoption.settings[name])]
        instead = "Nodes that kprov has yet to take over run with that. Set it back, and finish the takeover with `kprov apply`."
      } if local.adopted && local.awaits_takeover
    ],
    [
      for name in local.adopted ? [local.steady_api_name] : [] : {
        name    = "api_name"
        value   = var.api_name
        was     = [name]
        instead = "kube-proxy and the pod network have it in settings of their own. Add the new name to api_extra_names and apply, move them to it, and then waive this."
      }
    ],
  )
}

resource "terraform_data" "adoption" {
  count = local.adopted ? 1 : 0

  lifecycle {
    ignore_changes = [input]

    postcondition {
      condition     = self.input != null
      error_message = "This is the only record of what the adopted cluster came with, so it cannot be replaced. Leave it as it is."
    }
  }
}

resource "host_takeover" "node" {
  for_each = local.adopted_nodes

  host    = var.hosts[each.key]
  owner   = etcd_cluster.this.id
  timeout = var.timeout

  # The node's new admin.conf, and its API server's certificate for kubelets, have their rights from that.
  needs = compact([local.etcd_snapshot, length(local.inheritance.rights) == 0 ? local.administrators : ""])

  lifecycle {
    precondition {
      code          = "state-missing"
      condition     = local.adopted
      error_message = format(local.lost_record, "adoption")
    }
  }
}

# The services stand on this through their handovers, so it is undone only once they have stopped.
resource "host_command" "kubeadm_remains" {
  for_each = local.adopted_nodes

  host        = var.hosts[each.key]
  environment = { SECRETS = join("\n", host_takeover.node[each.key].secrets) }
  command     = "true"
  provides    = ["kubeadm's files kept on ${each.value.fqdn}"]
  timeout     = var.timeout

  destroy_command = <<-EOT
    printf '%s\n' "$SECRETS" | while IFS= read -r path; do rm -f -- "$path"; done
    rm -rf /var/lib/kprov/kubeadm /var/lib/kprov/put-back /etc/kubernetes/tmp
  EOT
}

# A program stops only when all that remains is to start its successor, which has passed its trial.
resource "host_handover" "program" {
  for_each = local.handovers

  host    = var.hosts[each.value.node]
  program = each.value.program
  timeout = var.timeout

  provides = local.handed_over[each.key]
  needs = concat(
    ["kubeadm's files kept on ${each.value.fqdn}", "firewall of ${each.value.fqdn}", "trial of ${each.value.program}.service on ${each.value.fqdn}"],
    formatlist("file %s on ${each.value.fqdn}", local.trial_settings[each.value.program].files),
    {
      etcd                    = ["etcd's account on ${each.value.fqdn}", "file ${local.bin}/etcdutl on ${each.value.fqdn}"]
      kube-apiserver          = [local.etcd_quorum]
      kube-controller-manager = [local.kubernetes_api]
      kube-scheduler          = [local.kubernetes_api]

      # The old kubelet is the one that stops the static pods.
      kubelet = flatten([
        local.kubernetes_api, "room for pods on ${each.value.fqdn}",
        [for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] : lookup(local.handed_over, "${each.value.node}/${program}", [])],
      ])
    }[each.value.program],
  )
}

# They read the CAs only as they start, and kube-proxy may not fall far behind the API servers.
resource "kubernetes_restart" "inherited" {
  for_each = { for name in try(local.adoption.workloads, []) : name => split("/", name) }

  cluster   = kubernetes_cluster.this.id
  kind      = each.value[0]
  name      = each.value[1]
  triggers  = { trust = local.trust_digest }
  image_tag = each.value[1] == "kube-proxy" ? "v${local.kubernetes_version}" : null
  provides  = [local.pod_paths]
  timeout   = var.timeout
}
