# What node_config may not touch.

locals {
  # The kubelet, or the script that runs before it, would put these back at each start.
  kubelet_sysctls = {
    "kernel.keys.root_maxbytes"          = 25000000
    "kernel.keys.root_maxkeys"           = 1000000
    "kernel.panic"                       = 10
    "kernel.panic_on_oops"               = 1
    "net.bridge.bridge-nf-call-iptables" = 1
    "net.ipv4.conf.all.forwarding"       = 1
    "net.ipv4.conf.default.forwarding"   = 1
    "net.ipv4.ip_forward"                = 1
    "vm.overcommit_memory"               = 1
    "vm.panic_on_oom"                    = 0
  }

  # kube-proxy sets each of these, unless its flag is zero.
  kube_proxy_sysctls = {
    "net.netfilter.nf_conntrack_max"                     = "conntrack-max-per-core"
    "net.nf_conntrack_max"                               = "conntrack-max-per-core"
    "net.netfilter.nf_conntrack_tcp_timeout_established" = "conntrack-tcp-timeout-established"
    "net.netfilter.nf_conntrack_tcp_timeout_close_wait"  = "conntrack-tcp-timeout-close-wait"
  }
  reserved_sysctls = merge(
    { "kernel.modules_disabled" = "only a reboot undoes it, and Kubernetes loads modules as it needs them; leave it out" },
    {
      for key, flag in local.kube_proxy_sysctls :
      key => "kube-proxy sets it; use its flag ${flag} in extra_flags, or set that flag to 0 to leave it to node_config"
      if var.kube_proxy && !can(regex("^0+[hms]?$", local.extra_flags.kube-proxy[flag]))
    },
  )
  required_sysctls = merge(local.kubelet_sysctls, {
    for key in ["net.ipv4.conf.all.route_localnet"] : key => 1
    if var.kube_proxy && local.proxy_mode == "iptables" && try(local.extra_flags.kube-proxy.iptables-localhost-nodeports, null) != "false"
  })

  kprovs_own = "kprov manages that; choose another path"
  reserved_paths = merge(
    {
      for path in [
        "/opt/kprov", "/var/lib/kprov", local.etcd_data, "/var/lib/kubelet", "/var/lib/containerd", "/var/lib/cni",
        "/etc/profile.d/kprov.sh", "/etc/systemd/system/etcd.service.d", local.containerd_drop_in,
        "/etc/systemd/system/etcd-backup*",
        "/etc/firewalld/zones/kprov.xml", "/etc/firewalld/services/kprov.xml", "/etc/firewalld/policies/kprov-*",
      ] : path => local.kprovs_own
    },
    { for unit in local.managed_units : "/etc/systemd/system/${unit}" => "kprov manages that unit; put a drop-in under ${unit}.d" },
    { for unit in local.managed_units : "/etc/systemd/system/${unit}.d/kprov-proxy.conf" => "use `proxy`" },
    { for pair in setproduct(["/usr/local/bin", "/opt/bin"], ["kubectl", "crictl", "etcdctl"]) : join("/", pair) => local.kprovs_own },
    { for path in ["/dev", "/sys", "/run", "/var/run", "/var/lock"] : path => "nothing there survives a reboot; choose another path" },
    { for path in ["/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors", "/etc/ssl/certs"] : "${path}/kprov-*" => "use `trusted_cas`" },
    { for path in ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted"] : path => "the OS builds that; use `trusted_cas`" },
    {
      "/etc/ssh/ssh_host_*"            = "kprov knows each node by its host key; choose another path"
      "/tmp"                           = "a reboot may empty that; choose another path"
      "/proc"                          = "use `sysctls`"
      "/etc/sysctl.d/99-zz-kprov.conf" = "use `sysctls`"
      "/etc/modules-load.d/kprov.conf" = "use `kernel_modules`"
      "/etc/apt/preferences.d/kprov"   = "give the version in `packages`"
      "/etc/kubernetes"                = "kprov manages that; use api_server_files, or choose another path"

      # The kubelet looks for these, and writes neither.
      "/var/lib/kubelet/seccomp"     = ""
      "/var/lib/kubelet/config.json" = ""
    },
    { for path in [local.manifests] : path => "" if !local.kubeadm && try(local.kubelet_settings.staticPodPath == path, false) },
    { for path in ["/etc/cni/net.d"] : path => "kprov manages the pod network; set pod_network = \"none\" to bring your own" if local.pod_network != "none" },
    { for path in [local.cni_directory] : path => "kprov delivers the CNI plugins; set cni_plugins = \"system\" to bring your own" if local.deliver_cni_plugins },
    { for path in ["/etc/containerd/config.toml"] : path => "the containerd that kprov delivers would not read it; use containerd_settings" if local.deliver_runtime },
    { for path in ["/usr", "/bin", "/sbin", "/lib", "/lib64"] : path => "that is read-only on Flatcar; use /opt or /etc" if var.platform.flatcar },
    { for path in ["/home/core/.ssh"] : path => "kprov keeps the keys there; use ssh_authorized_keys" if var.platform.flatcar },
    {
      for path in ["/etc/hostname", "/etc/flatcar/update.conf", "/etc/systemd/network/10-kprov.network", "/etc/systemd/system/kprov-host-key.service"] :
      path => "kprov writes that at a machine's first boot; choose another path" if var.platform.flatcar
    },
  )

  reserved_packages = var.platform.flatcar ? { "*" = "the nodes run Flatcar, which has no package manager" } : merge(
    { for name in ["kubelet", "kubeadm", "kubernetes-node", "etcd", "etcd-server"] : name => "its service would clash with the one that kprov delivers" },
    {
      for name in ["containerd", "containerd.io", "docker.io", "docker-ce", "cri-o"] :
      name => "it would clash with the containerd that kprov delivers, unless container_runtime is \"system\"" if local.deliver_runtime
    },
  )

  node_config_reaches_kubelets = { for place, names in local.node_config_takers : place => length(names) == 0 || anytrue([for name in names : can(local.kubelets[name])]) }
}

data "host_settings_check" "place" {
  for_each = local.node_config_takers

  place                = each.key
  sysctls              = local.node_configs[each.key].sysctls
  kernel_modules       = local.node_configs[each.key].kernel_modules
  packages             = local.node_configs[each.key].packages
  files                = local.node_configs[each.key].files
  trusted_cas          = local.node_configs[each.key].trusted_cas
  registry_mirrors     = local.node_configs[each.key].registry_mirrors
  registry_credentials = local.node_configs[each.key].registry_credentials
  proxy                = local.node_configs[each.key].proxy

  login_users       = [for name in each.value : lookup(var.platform.ssh_users, name, "core") if !var.platform.flatcar]
  reserved_paths    = local.reserved_paths
  reserved_packages = local.reserved_packages
  reserved_units    = local.managed_units
  reserved_sysctls  = local.node_config_reaches_kubelets[each.key] ? local.reserved_sysctls : null
  required_sysctls  = local.node_config_reaches_kubelets[each.key] ? local.required_sysctls : null
}
