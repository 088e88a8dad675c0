# The flags of each program on each node: kprov's own, then the platform's, then the user's.

locals {
  runs_on = {
    etcd                    = local.etcd_nodes
    kube-apiserver          = local.controllers
    kube-controller-manager = local.controllers
    kube-scheduler          = local.controllers
    kubelet                 = local.kubelets
    kube-proxy              = local.proxied_nodes
  }

  written_flags = { for program, _ in local.runs_on : program => merge(lookup(var.platform.flags, program, {}), lookup(var.extra_flags, program, {})) }

  # Each flag's values. One that is removed has none.
  given_values = {
    for program, flags in local.written_flags : program => {
      for flag, value in flags : flag => [for one in flatten([value]) : tostring(one) if one != null]
    }
  }
  extra_values = merge(local.given_values, {
    kube-apiserver = merge(local.given_values.kube-apiserver, local.admission_flags, local.widened_flags)
  })

  # The same as one string each, or null.
  given_flags = { for program, flags in local.given_values : program => { for flag, values in flags : flag => length(values) == 0 ? null : join(",", values) } }
  extra_flags = { for program, flags in local.extra_values : program => { for flag, values in flags : flag => length(values) == 0 ? null : join(",", values) } }

  # What each flag is given, once or more. etcd heeds only the last use of a flag, and kubeadm would reorder these two.
  extra_uses = {
    for program, flags in local.extra_values : program => {
      for flag, values in flags :
      flag => program == "etcd" || contains(["authorization-mode", "kubelet-preferred-address-types"], flag) ? [local.extra_flags[program][flag]] : values
    }
  }

  # Of the flags that kprov sets or reads, all but these take one value.
  repeatable_flags = [
    "authorization-mode", "etcd-servers", "kubelet-preferred-address-types", "listen-client-urls", "listen-metrics-urls", "listen-peer-urls",
    "advertise-client-urls", "requestheader-allowed-names", "requestheader-extra-headers-prefix", "requestheader-group-headers",
    "requestheader-username-headers", "service-account-issuer", "service-account-key-file",
  ]
  read_flags = [
    "advertise-address", "audit-log-path", "bind-address", "config", "fail-cgroupv1", "fail-swap-on", "hostname-override",
    "leader-elect-resource-name", "leader-elect-resource-namespace", "metrics-bind-address", "node-ip", "secure-port", "service-node-port-range", "v",
  ]
  single_flags = { for program, flags in local.shared_flags : program => setsubtract(concat(keys(flags), local.read_flags), local.repeatable_flags) }
  wrongly_repeated_flags = flatten([
    for program, flags in local.given_values : [
      for flag in nonsensitive(keys(flags)) : "${program}'s ${flag}"
      if contains(nonsensitive(local.single_flags[program]), replace(flag, "_", "-")) && nonsensitive(length(flags[flag]) > 1)
    ]
  ])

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
      for name, _ in nodes : name => flatten([
        for flag, values in merge(local.shared_flags[program], local.node_flags[program][name], local.extra_uses[program]) :
        [for value in flatten([values]) : "--${flag}=${value}" if value != null]
      ])
    }
  }

  # The values of the user's flags that give a program a file to read, a line each, unless the machine's first boot writes that.
  file_lines = {
    for program, flags in local.given_values : program => [
      for flag in nonsensitive(keys(flags)) :
      join("\n", [for value in flags[flag] : value if !nonsensitive(try(strcontains(var.platform.first_boot_text, value), true))])
      if can(regex("(file|conf|config|certificate|authority|key)$", flag)) && !can(regex("^(log|lock)[-_]file$", flag))
    ]
  }
  file_flags = { for program, all in local.file_lines : program => [for lines in all : nonsensitive(lines == "") ? null : lines] }
  flag_files = { for program, values in local.file_flags : program => length(values) == 0 ? null : values }
}
