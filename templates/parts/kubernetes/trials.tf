# Before a running program gets new flags, a new config file or a new version, it is tried with them.

locals {
  # Each is taken as far as it goes without a network, and no further than is harmless beside the running one.
  trial_settings = {
    etcd = {
      flags   = ["--data-dir=${local.etcd_data}", "--wal-dir="]
      files   = local.etcd_files
      scratch = [local.etcd_data]
      runs_on = "starting an etcd server"
    }
    kube-apiserver          = { files = local.api_server_inputs, runs_on = "createTransport failed|connection refused" }
    kube-controller-manager = { files = local.controller_manager_inputs, runs_on = "Serving securely on" }
    kube-scheduler          = { files = local.api_clients.scheduler.files, flags = ["--write-config-to=/dev/null"] }
    kube-proxy              = { files = local.proxy_inputs, flags = ["--write-config-to=/dev/null"] }

    # It objects to these two flags only once it has accepted all else. It would merely log a field that it doesn't know.
    kubelet = {
      flags    = ["--exit-on-lock-contention", "--lock-file="]
      files    = concat(local.kubelet_inputs, [local.taints_file])
      stops_on = "cannot exit on lock file contention"
      fails_on = "strict decoding error"
    }
  }

  # If the API server stays as it is, a reboot must start nothing newer beside it. And it stays if another program
  # is refused, since an upgrade cannot be taken back once it has restarted.
  api_server_start = compact(["kube-apiserver.service", local.kubeadm ? "${local.etc}/kubeadm/kube-apiserver.yaml" : ""])
  held_back = {
    etcd           = []
    kube-apiserver = [for program in ["kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"] : "${local.bin}/${program}"]
  }

  trials = merge([
    for program, nodes in local.runs_on : {
      for name, node in nodes : "${name}/${program}" => {
        node       = name
        fqdn       = node.fqdn
        program    = program
        settings   = local.trial_settings[program]
        in_image   = local.kubeadm && contains(keys(local.components), program)
        user_files = program == "kube-apiserver" || (contains(node.roles, "controller") && length(local.file_flags[program]) > 0) ? local.user_file_paths : []
      }
    }
  ]...)
}

resource "host_trial" "program" {
  for_each = local.trials

  host     = var.hosts[each.value.node]
  service  = "${each.value.program}.service"
  program  = "${each.value.in_image ? "/usr/local/bin" : local.bin}/${each.value.program}"
  sha256   = each.value.in_image ? null : data.release_binary.program[local.deliveries[each.key].release].sha256
  image    = each.value.in_image ? "${local.image_repository}/${each.value.program}:v${local.kubernetes_version}" : null
  ctr      = local.deliver_runtime ? "${local.containerd_directory}/bin/ctr" : "ctr"
  files    = each.value.settings.files
  scratch  = try(each.value.settings.scratch, null)
  runs_on  = try(each.value.settings.runs_on, null)
  stops_on = try(each.value.settings.stops_on, null)
  fails_on = try(each.value.settings.fails_on, null)
  needs    = each.value.in_image ? ["control plane images on ${each.value.fqdn}"] : null
  timeout  = var.timeout

  even_if_stopped = can(local.handovers[each.key]) || (each.value.program == "kubelet" && length(keys(var.kubelet_config)) + length(keys(local.pools[local.pool_of[each.value.node]].kubelet_config)) > 0)
  flag_files      = local.flag_files[each.value.program]

  holds_back = lookup(local.held_back, each.value.program, local.api_server_start)
  input      = each.value.program == "kubelet" && length(keys(local.extra_flags.kubelet)) == 0 ? (length(keys(local.pools[local.pool_of[each.value.node]].kubelet_config)) > 0 ? "pools" : "kubelet_config") : null

  arguments = concat(
    # With no route to take an address from, the API server has to be given one.
    each.value.program == "kube-apiserver" ? ["--advertise-address=192.0.2.1"] : [],
    local.arguments[each.value.program][each.value.node],
    try(each.value.settings.flags, []),
    each.value.program == "etcd" ? ["--initial-cluster=${each.value.node}=${local.etcd_peer_urls[each.value.node]}"] : [],
  )

  secrets = flatten([
    for flag, values in local.given_values[each.value.program] :
    (length(values) == 0 ? [tostring(null)] : values) if issensitive(local.given_flags[each.value.program][flag])
  ])

  staged = merge(
    { for path in each.value.user_files : path => local.controller_file_contents[path] },
    each.value.program == "kubelet" ? { (local.kubelet_file) = local.pool_kubelet_files[local.pool_of[each.value.node]] } : {},
    each.value.in_image ? { "${local.etc}/kubeadm/${each.value.program}.yaml" = local.kubeadm_pod_configs[each.key] } : {},
  )
}

# The OS's containerd is asked by host_command.containerd_settings.
resource "host_trial" "containerd" {
  for_each = local.own_runtime

  host      = var.hosts[each.key]
  service   = "containerd.service"
  program   = "${local.containerd_directory}/bin/containerd"
  arguments = ["--config", local.containerd_file, "config", "dump"]
  staged    = { (local.containerd_file) = local.containerd_configs[each.key] }
  timeout   = var.timeout
}
