# What cannot change once the cluster exists. Each is judged against what state shows the nodes were given.
# docs/concepts/changes.md lists these flags and fields, and a test compares the two.

locals {
  # kprov has to know these, so no cluster is founded with another value either.
  reserved_flags = {
    etcd = [
      "config-file", "data-dir", "discovery-srv", "force-new-cluster", "initial-advertise-peer-urls",
      "initial-cluster", "initial-cluster-state", "initial-cluster-token", "name", "wal-dir",
    ]
    kube-apiserver          = ["secure-port"]
    kube-controller-manager = []
    kube-scheduler          = []
    kubelet                 = ["hostname-override"]
    kube-proxy              = ["hostname-override"]
  }

  fixed_flags = {
    etcd = [
      "advertise-client-urls", "cert-file", "key-file", "listen-client-urls", "listen-peer-urls", "peer-cert-file", "peer-key-file",
      "peer-trusted-ca-file", "trusted-ca-file",
    ]
    kube-apiserver = [
      "advertise-address", "api-audiences", "client-ca-file", "encryption-provider-config", "etcd-cafile", "etcd-certfile", "etcd-keyfile",
      "etcd-prefix", "etcd-servers", "etcd-servers-overrides", "kubelet-client-certificate", "kubelet-client-key", "proxy-client-cert-file",
      "proxy-client-key-file", "requestheader-client-ca-file", "service-account-issuer", "service-account-key-file",
      "service-account-signing-key-file", "service-cluster-ip-range", "tls-cert-file", "tls-private-key-file",
    ]
    kube-controller-manager = [
      "allocate-node-cidrs", "cluster-cidr", "cluster-name", "cluster-signing-cert-file", "cluster-signing-key-file", "kubeconfig",
      "node-cidr-mask-size", "root-ca-file", "service-account-private-key-file", "service-cluster-ip-range",
    ]
    kube-scheduler = ["kubeconfig"]
    kubelet = [
      "cert-dir", "cgroup-driver", "client-ca-file", "cluster-dns", "cluster-domain", "config", "container-runtime-endpoint",
      "kubeconfig", "node-labels", "pod-manifest-path", "register-with-taints", "root-dir", "tls-cert-file", "tls-private-key-file",
    ]
    kube-proxy = ["cluster-cidr", "config", "kubeconfig"]
  }

  fixed_kubelet_fields = [
    "authentication.x509.clientCAFile", "cgroupDriver", "clusterDNS", "clusterDomain", "containerRuntimeEndpoint", "staticPodPath",
    "tlsCertFile", "tlsPrivateKeyFile",
  ]

  # These matter only where the control plane runs from there.
  free_settings = local.kubeadm ? [] : ["pod-manifest-path", "staticPodPath"]

  # The input that a flag or field follows, unless the user sets it directly.
  input_behind = {
    allocate-node-cidrs      = "pod_network"
    cluster-cidr             = "pod_cidr"
    cluster-name             = "name"
    clusterDNS               = "service_cidr"
    clusterDomain            = "cluster_domain"
    node-cidr-mask-size      = "node_prefix_length"
    service-account-issuer   = "cluster_domain"
    service-cluster-ip-range = "service_cidr"
  }

  new_cluster = "Set it back. For another value, make a new cluster beside this one and move the workloads."
  instead = {
    name                 = "Set it back: certificates, DNS records and the order of rollouts all go by it. To rename only the module block, use a `moved` block."
    domain               = "Set it back: it would rename every node at once. Give nodes a new `fqdn` one at a time, and set api_name."
    pod_cidr             = "Running pods and each node's routes have addresses from it. ${local.new_cluster}"
    node_prefix_length   = "Each node already has its share of pod_cidr. ${local.new_cluster}"
    service_cidr         = "Every Service has an address from it, cluster DNS included. ${local.new_cluster}"
    cluster_domain       = "Running pods resolve names under it, and their tokens name it. ${local.new_cluster}"
    pod_network          = "Running pods are attached to the present network. ${local.new_cluster}"
    qualified_node_names = "It would rename every Node, and volumes are tied to those names. ${local.new_cluster}"
    container_runtime    = "Running containers belong to the present runtime. ${local.new_cluster}"
    kube_proxy           = "Set it back, or every Service stops. If the pod network already serves Services on every node, waive this."
    resolver             = "Set it back. If another resolver already answers at the new address from every node, waive this."
    data-dir             = "Remove the flag. To keep etcd on another disk, mount that at ${local.etcd_data} on a new node."
    reserved             = "Remove the flag: kprov decides where etcd's data is, and who each member and node is."
    fixed                = "Set it back: it says where the cluster's data, identity or keys are. To replace keys, run `kprov rotate`."

    "extra_flags.kube-apiserver.advertise-address"      = "Remove the flag: pods reach each API server at this address, which is its node's `address`."
    "extra_flags.kube-apiserver.service-account-issuer" = "Running pods have tokens from the present issuer. To move to another, list both, the new one first."
    "extra_flags.kubelet.node-labels"                   = "The kubelet uses it only when its Node is new. Set each node's `labels` instead."
    "extra_flags.kubelet.register-with-taints"          = "The kubelet uses it only when its Node is new. Set each node's `taints` instead."
    "kubelet_config.authentication.x509.clientCAFile"   = "Your `authentication` replaces the whole of kprov's, so repeat that field in it."
  }
}

data "stored_values" "flags" {
  for_each = local.fixed_flags

  resource   = "host_service.${replace(each.key, "-", "_")}"
  attribute  = "unit"
  flag_names = concat(each.value, local.reserved_flags[each.key])
}

data "stored_values" "founding" {
  for_each = {
    members    = ["etcd_member.node", "name"]
    servers    = ["kubernetes_api.node", "service"]
    name       = ["etcd_cluster.this", "name"]
    peer_urls  = ["etcd_join.node", "peer_url"]
    node_names = ["kubernetes_node.node", "name"]
    kubelet    = ["host_file.kubelet_config", "content"]
    ranges     = ["stable_index.pod_ranges", "indexes"]
    routed     = ["host_file.cni_config", "path"]
    node_needs = ["kubernetes_node.node", "needs"]
    runtime    = ["host_command.containerd", "command"]
  }

  resource  = each.value[0]
  attribute = each.value[1]
}

locals {
  stored = { for name, found in data.stored_values.founding : name => nonsensitive(found.values) }

  # Until then a mistake can simply be corrected.
  has_api  = length(local.stored.servers) > 0
  has_etcd = length(local.stored.members) > 0 || local.has_api
  has_pods = length(local.stored.node_names) > 0

  # State forgets a file that has gone from its host, so files are no proof of what the nodes lack.
  was_routed  = length(local.stored.routed) > 0 || lookup(local.stored.ranges, "", "{}") != "{}"
  was_flannel = anytrue([for needs in values(local.stored.node_needs) : strcontains(needs, "\"flannel in ")])

  was_proxied = alltrue([for needs in values(local.stored.node_needs) : strcontains(needs, "\"service kube-proxy.service ")])

  lost_record = "The cluster exists, but state has lost the record of its %s. Bring it back with `kprov state history` and `kprov state push`."

  fixed_inputs = [
    { name = "name", value = var.name, was = local.has_etcd ? values(local.stored.name) : [] },
    {
      name  = "domain"
      value = var.domain == null ? null : lower(trimsuffix(var.domain, "."))
      was = [
        for name, url in local.stored.peer_urls : can(regex("^https://[0-9.]+:", url)) ? null : trimsuffix(trimprefix(url, "https://${name}."), ":2380")
        if local.has_etcd && try(var.nodes[name].fqdn == "${name}${local.domain_suffix}", false) && !contains(local.own_fqdns, name)
      ]
    },
    {
      name  = "pod_network"
      value = local.pod_network
      was   = !local.has_pods ? [] : local.was_routed ? ["routed"] : local.was_flannel ? ["flannel"] : ["none"]
    },
    {
      name  = "kube_proxy"
      value = tostring(var.kube_proxy)
      was   = local.has_pods && !var.kube_proxy ? [tostring(local.was_proxied)] : []
    },
    {
      name  = "qualified_node_names"
      value = tostring(var.qualified_node_names)
      was   = distinct([for name, registered in local.stored.node_names : tostring(name != registered) if !contains(local.own_node_names, name)])
    },
    {
      name  = "container_runtime"
      value = local.deliver_runtime ? "delivered" : "system"
      was   = !local.has_pods ? [] : length(local.stored.runtime) > 0 ? ["delivered"] : ["system"]
    },
  ]

  fixed_node_names = [
    for name, registered in local.stored.node_names : {
      name    = "nodes.${name}.node_name"
      value   = local.node_names[name]
      was     = [registered]
      instead = "It would rename the Node, and volumes are tied to that name. Set it back, or remove the node and add it again."
    } if can(local.kubelets[name]) && contains(local.own_node_names, name)
  ]
  own_node_names = toset([
    for name, registered in local.stored.node_names : name
    if can(var.platform.node_names[name]) || (!var.qualified_node_names && name != registered && try(var.nodes[name].fqdn != registered, false))
  ])

  # Members whose names were not made from a domain say nothing of it.
  own_fqdns = [for name, url in local.stored.peer_urls : name if !startswith(url, "https://${name}.") && !can(regex("^https://[0-9.]+:", url))]

  # The planned config comes first.
  kubelet_configs = concat([local.kubelet_settings], [for text in distinct(values(local.stored.kubelet)) : yamldecode(text) if local.has_pods])
  field_values = {
    for field in setsubtract(local.fixed_kubelet_fields, local.free_settings) : field => [
      for config in local.kubelet_configs :
      try(field == "clusterDNS" ? join(",", config.clusterDNS) : strcontains(field, ".") ? config.authentication.x509.clientCAFile : config[field], null)
    ]
  }
  fixed_fields = [
    for field, values in local.field_values : {
      name  = contains(keys(nonsensitive(var.kubelet_config)), field) ? "kubelet_config.${field}" : lookup(local.input_behind, field, "kubelet_config.${field}")
      value = values[0]
      was   = slice(values, 1, length(values))
    }
  ]

  # Kubernetes takes `_` in a flag's name for `-`, and that spelling sorts last, so it wins.
  spelt_flags = {
    for program, flags in local.given_flags :
    program => { for flag, values in { for flag, value in nonsensitive(flags) : replace(flag, "_", "-") => value... } : flag => reverse(values)[0] }
  }
  stored_flags = {
    for program, found in data.stored_values.flags : program => [for flags in nonsensitive(found.flags) : flags if program == "etcd" ? local.has_etcd : local.has_api]
  }
  per_node_flags = ["advertise-address", "advertise-client-urls", "etcd-servers", "hostname-override", "initial-advertise-peer-urls", "name"]

  # These list what tokens are accepted, so they may gain values.
  growing_flags = ["api-audiences", "service-account-issuer", "service-account-key-file"]
  planned_flags = {
    for program, flags in local.spelt_flags : program => merge(local.shared_flags[program], flags, {
      for flag in nonsensitive(keys(local.widened_flags)) : flag => nonsensitive(local.extra_flags[program][flag]) if program == "kube-apiserver"
    })
  }

  # A flag that differs by node, or whose own value is always safe to return to, is held only where the user sets it.
  fixed_flag_settings = flatten([
    for program, flags in local.fixed_flags : [
      for flag in setsubtract(flags, local.free_settings) : {
        name  = contains(keys(local.spelt_flags[program]), flag) ? "extra_flags.${program}.${flag}" : lookup(local.input_behind, flag, "extra_flags.${program}.${flag}")
        value = try(tostring(local.planned_flags[program][flag]), null)
        was = [
          for stored in local.stored_flags[program] : lookup(stored, flag, null)
          if contains(local.growing_flags, flag) ? try(length(setsubtract(split(",", stored[flag]), split(",", local.planned_flags[program][flag]))) > 0, true) : true
        ]
      } if contains(keys(local.spelt_flags[program]), flag) || !contains(concat(local.per_node_flags, ["root-ca-file"]), flag)
    ]
  ])

  # kprov's own list changes with the members, so only one that was the user's is held to.
  own_etcd_urls = concat(["https://127.0.0.1:2379"], [for url in local.stored.peer_urls : "${trimsuffix(url, ":2380")}:2379"])
  dropped_etcd_servers = contains(keys(local.spelt_flags.kube-apiserver), "etcd-servers") ? [] : [{
    name  = "extra_flags.kube-apiserver.etcd-servers"
    value = "the cluster's own etcd"
    was = [
      for servers in compact([for stored in local.stored_flags.kube-apiserver : lookup(stored, "etcd-servers", "")]) :
      length(local.stored.peer_urls) == 0 || length(setintersection(split(",", servers), local.own_etcd_urls)) > 0 ? "the cluster's own etcd" : servers
    ]
  }]

  # A cluster whose nodes all run with one of these already may keep it, and has to if it says where the data is.
  reserved_flag_settings = flatten([
    for program, flags in local.reserved_flags : [
      for flag in flags : {
        name    = "extra_flags.${program}.${flag}"
        value   = try(tostring(merge(local.shared_flags[program], local.spelt_flags[program])[flag]), null)
        instead = contains(keys(local.spelt_flags[program]), flag) ? lookup(local.instead, flag, local.instead.reserved) : local.instead.fixed
        was = [
          length(local.stored_flags[program]) > 0 && length(distinct([for stored in local.stored_flags[program] : lookup(stored, flag, "")])) == 1 ?
          lookup(local.stored_flags[program][0], flag, null) :
          contains(local.per_node_flags, flag) ? "each node's own" : try(tostring(local.shared_flags[program][flag]), null)
        ]
      } if contains(concat(keys(local.spelt_flags[program]), ["config-file", "data-dir", "wal-dir"]), flag)
    ]
  ])
}

data "fixed_settings" "this" {
  cluster = try(local.stored.name[""], var.name)
  settings = concat(local.reserved_flag_settings, local.adoption_settings, local.fixed_node_names, [
    for setting in concat(local.fixed_inputs, local.fixed_fields, local.fixed_flag_settings, local.dropped_etcd_servers) :
    merge(setting, { instead = lookup(local.instead, can(regex("(?i)cluster-?dns$", setting.name)) ? "resolver" : setting.name, local.instead.fixed) })
  ])
}
