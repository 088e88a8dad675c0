# The flags of each program on each node: kprov's own, then the platform's, then the user's.

locals {
  runs_on = {
    etcd                    = local.etcd_nodes
    kube-apiserver          = local.controllers
    kube-controller-manager = local.controllers
    kube-scheduler          = local.controllers
    kubelet                 = local.kubelets
    kube-proxy              = local.kubelets
  }

  given_flags = { for program, _ in local.runs_on : program => merge(lookup(var.platform.flags, program, {}), lookup(var.extra_flags, program, {})) }
  extra_flags = merge(local.given_flags, { kube-apiserver = merge(local.given_flags.kube-apiserver, local.admission_flags) })

  # Those that are the same on every node.
  shared_flags = merge(local.component_flags, { etcd = local.etcd_shared_flags, kubelet = local.kubelet_flags, kube-proxy = local.proxy_flags })

  node_flags = {
    etcd = {
      for name, _ in local.etcd_nodes :
      name => { name = name, advertise-client-urls = local.etcd_urls[name], initial-advertise-peer-urls = local.etcd_peer_urls[name] }
    }
    kube-apiserver          = { for name, _ in local.controllers : name => { advertise-address = var.addresses[name], etcd-servers = local.etcd_servers[name] } }
    kube-controller-manager = { for name, _ in local.controllers : name => {} }
    kube-scheduler          = { for name, _ in local.controllers : name => {} }
    kubelet                 = { for name, _ in local.kubelets : name => { hostname-override = local.node_names[name], node-ip = var.addresses[name] } }
    kube-proxy              = { for name, _ in local.kubelets : name => { hostname-override = local.node_names[name] } }
  }

  arguments = {
    for program, nodes in local.runs_on : program => {
      for name, _ in nodes : name => [
        for flag, value in merge(local.shared_flags[program], local.node_flags[program][name], local.extra_flags[program]) :
        "--${flag}=${value}" if value != null
      ]
    }
  }

  # The values of the user's flags that give a program a file to read, unless the machine's first boot writes that.
  file_flags = {
    for program, flags in local.given_flags : program => [
      for flag in nonsensitive(keys(flags)) :
      nonsensitive(try(strcontains(var.platform.first_boot_text, flags[flag]), true)) ? null : flags[flag]
      if can(regex("(file|conf|config|certificate|authority|key)$", flag)) && !can(regex("^(log|lock)[-_]file$", flag))
    ]
  }
  flag_files = { for program, values in local.file_flags : program => length(values) == 0 ? null : values }
}
