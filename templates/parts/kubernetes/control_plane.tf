# The API server, controller manager and scheduler.

locals {
  # A stacked API server uses its own member, so that it needn't restart when others come and go.
  all_etcd_servers = join(",", values(local.etcd_urls))
  etcd_servers     = { for name, node in local.controllers : name => contains(node.roles, "etcd") ? "https://127.0.0.1:2379" : local.all_etcd_servers }

  # Without a ca.key, kubeadm would expect to find kubeconfigs of its own making.
  signer_key = "${local.pki}/${local.kubeadm ? "ca" : "signer"}.key"

  controller_file_contents = merge(
    {
      "${local.pki}/signer.crt"   = local.signers.kubernetes.cert_pem
      "${local.pki}/ca-chain.crt" = local.api_trust
      (local.signer_key)          = local.signers.kubernetes.key_pem
      "${local.pki}/sa.pub"       = join("", tls_signer.service_account.trusted_pems)
      "${local.pki}/sa.key"       = tls_signer.service_account.signing_private_key_pem
      (local.encryption_file)     = local.encryption_config
    },
    { for name, content in var.api_server_files : "${local.etc}/files/${name}" => content },
    { for path in local.oidc_files : path => data.tls_bundle.oidc[0].cert_pem },
  )

  oidc_files      = var.oidc == null ? [] : var.oidc.ca_cert_pem == null ? [] : ["${local.pki}/oidc-ca.crt"]
  user_file_paths = concat([for name in keys(var.api_server_files) : "${local.etc}/files/${name}"], local.oidc_files)

  oidc_flags = var.oidc == null ? {} : {
    oidc-issuer-url      = var.oidc.issuer_url
    oidc-client-id       = var.oidc.client_id
    oidc-ca-file         = one(local.oidc_files)
    oidc-username-claim  = var.oidc.username_claim
    oidc-username-prefix = var.oidc.username_prefix
    oidc-groups-claim    = var.oidc.groups_claim
    oidc-groups-prefix   = var.oidc.groups_prefix
  }

  api_server_files = concat(["${local.pki}/sa.pub", "${local.pki}/sa.key", local.encryption_file], local.user_file_paths)
  signer_files     = ["${local.pki}/signer.crt", local.signer_key, "${local.pki}/ca-chain.crt"]

  api_server_inputs = concat(
    values(local.authority_files),
    [local.audit_policy_file],
    flatten([for kind in ["apiserver", "apiserver-etcd-client", "apiserver-kubelet-client", "front-proxy-client"] : [local.cert[kind], local.key[kind]]]),
    local.api_server_files,
  )
  controller_manager_inputs = concat(local.api_clients.controller-manager.files, local.signer_files, ["${local.pki}/sa.key"])

  controller_files = merge([
    for name, _ in local.controllers :
    { for path in concat(local.api_server_files, local.signer_files) : "${name}/${trimprefix(path, "${local.etc}/")}" => { node = name, path = path } }
  ]...)

  request_header_flags = {
    client-ca-file                     = local.authority_files.kubernetes
    requestheader-client-ca-file       = local.authority_files.front-proxy
    requestheader-allowed-names        = "front-proxy-client"
    requestheader-username-headers     = "X-Remote-User"
    requestheader-group-headers        = "X-Remote-Group"
    requestheader-extra-headers-prefix = "X-Remote-Extra-"
  }

  # The user's admission plugins add to NodeRestriction, which goes only if it is disabled by name or the flag is null.
  admission_plugins = {
    for verb in ["enable", "disable"] :
    verb => flatten([
      for flag in verb == "enable" ? ["enable-admission-plugins"] : ["disable-admission-plugins", "disable_admission_plugins"] :
      try(regexall("[^,\\s]+", local.given_flags.kube-apiserver[flag]), [])
    ])
  }
  enabled_plugins = distinct(concat(
    contains(local.admission_plugins.disable, "NodeRestriction") ? [] : ["NodeRestriction"],
    local.admission_plugins.enable,
  ))
  admission_flags = {
    for flag in ["enable-admission-plugins"] : flag => [join(",", local.enabled_plugins)]
    if length(local.enabled_plugins) > 0 && lookup(local.written_flags.kube-apiserver, flag, "") != null
  }

  # The user's values add to kprov's own in these too, while the flag that is named here says that those are in use.
  # An empty list adds nothing, and only null removes them.
  needed_values = {
    service-account-key-file           = "service-account-signing-key-file"
    requestheader-allowed-names        = "proxy-client-cert-file"
    requestheader-username-headers     = "proxy-client-cert-file"
    requestheader-group-headers        = "proxy-client-cert-file"
    requestheader-extra-headers-prefix = "proxy-client-cert-file"
  }
  widened_flags = {
    for flag, user in local.needed_values : flag => concat(
      compact([
        for given in [local.given_flags.kube-apiserver[flag]] :
        given == null ? (local.written_flags.kube-apiserver[flag] == null ? "" : local.component_flags.kube-apiserver[flag]) :
        given == "" || contains(keys(local.spelt_flags.kube-apiserver), user) ? "" :
        contains(split(",", given), local.component_flags.kube-apiserver[flag]) ? "" : local.component_flags.kube-apiserver[flag]
      ]),
      local.given_values.kube-apiserver[flag],
    )
    if contains(keys(local.given_values.kube-apiserver), flag)
  }

  # kubeadm puts its own mode back for one that is removed.
  authorization_modes = try(split(",", lookup(local.spelt_flags.kube-apiserver, "authorization-mode", "Node,RBAC")), [])
  authorizes = (
    length(local.authorization_modes) == 0 ? local.kubeadm || lookup(local.spelt_flags.kube-apiserver, "authorization-config", null) != null :
    contains(local.authorization_modes, "AlwaysAllow") || length(setsubtract(["Node", "RBAC"], local.authorization_modes)) == 0
  )

  # A leader exits when it cannot renew its lease by the deadline, and gives each try half of that. Kubernetes's
  # 10 seconds end it on any busy host, and its restart adds to the load. The price is a failover of up to one lease.
  # The timings must fit one another, so whoever sets one, or a scheduler's config, decides them all.
  lease_flags = {
    for program in ["kube-controller-manager", "kube-scheduler"] : program => {
      for flag, value in { leader-elect-lease-duration = "45s", leader-elect-renew-deadline = "40s" } : flag => value
      if length(setintersection(keys(local.given_flags[program]), ["config", "leader-elect-lease-duration", "leader-elect-renew-deadline"])) == 0
    }
  }

  api_clients = {
    for kind in ["controller-manager", "scheduler"] : kind => {
      files = [
        "${local.etc}/${kind}.conf", local.cert[kind], local.key[kind],
        local.authority_files.kubernetes, local.authority_files.front-proxy,
      ]
      flags = merge(local.request_header_flags, local.lease_flags["kube-${kind}"], {
        kubeconfig                 = "${local.etc}/${kind}.conf"
        authentication-kubeconfig  = "${local.etc}/${kind}.conf"
        authorization-kubeconfig   = "${local.etc}/${kind}.conf"
        authentication-skip-lookup = true
        bind-address               = "127.0.0.1"
        leader-elect               = true
        profiling                  = false
      })
    }
  }

  # Unless extra_flags has taken a component off the loopback address.
  health_ports = {
    for program, port in { kube-controller-manager = 10257, kube-scheduler = 10259 } :
    "${program}.service" => coalesce(lookup(local.extra_flags[program], "secure-port", null), port)
    if contains(["127.0.0.1", "0.0.0.0", "::"], coalesce(lookup(local.extra_flags[program], "bind-address", null), "0.0.0.0"))
  }

  component_flags = {
    kube-apiserver = merge(local.request_header_flags, local.oidc_flags, local.audit_flags, {
      secure-port                = local.api_port
      tls-cert-file              = local.cert.apiserver
      tls-private-key-file       = local.key.apiserver
      authorization-mode         = "Node,RBAC"
      allow-privileged           = true
      profiling                  = false
      service-cluster-ip-range   = local.service_cidr
      encryption-provider-config = local.encryption_file

      etcd-cafile   = local.authority_files.etcd
      etcd-certfile = local.cert.apiserver-etcd-client
      etcd-keyfile  = local.key.apiserver-etcd-client

      kubelet-certificate-authority   = local.authority_files.kubernetes
      kubelet-client-certificate      = local.cert.apiserver-kubelet-client
      kubelet-client-key              = local.key.apiserver-kubelet-client
      kubelet-preferred-address-types = var.qualified_node_names ? "Hostname" : "InternalIP"
      proxy-client-cert-file          = local.cert.front-proxy-client
      proxy-client-key-file           = local.key.front-proxy-client

      service-account-issuer           = "https://kubernetes.default.svc.${var.cluster_domain}"
      service-account-key-file         = "${local.pki}/sa.pub"
      service-account-signing-key-file = "${local.pki}/sa.key"

      # A token that is meant for an hour would otherwise be good for a year.
      service-account-extend-token-expiration = false

      # Give load balancers time to notice, then turn clients away rather than wait a minute for watches.
      shutdown-delay-duration   = "2s"
      shutdown-send-retry-after = true
    })

    kube-controller-manager = merge(local.api_clients.controller-manager.flags, {
      cluster-name                     = var.name
      cluster-signing-cert-file        = "${local.pki}/signer.crt"
      cluster-signing-key-file         = local.signer_key
      root-ca-file                     = "${local.pki}/ca-chain.crt"
      service-account-private-key-file = "${local.pki}/sa.key"
      use-service-account-credentials  = true
      flex-volume-plugin-dir           = local.volume_plugins
      service-cluster-ip-range         = local.service_cidr
      cluster-cidr                     = local.pod_cidr
      node-cidr-mask-size              = var.node_prefix_length
      allocate-node-cidrs              = !local.routed
    })

    kube-scheduler = local.api_clients.scheduler.flags
  }
}

data "tls_bundle" "oidc" {
  count = length(local.oidc_files)

  pem = var.oidc.ca_cert_pem
}

resource "host_file" "controller" {
  for_each = local.controller_files

  host    = var.hosts[each.value.node]
  path    = each.value.path
  content = local.controller_file_contents[each.value.path]
  mode    = "0600"
}

resource "host_service" "kube_apiserver" {
  for_each = local.controllers

  host            = var.hosts[each.key]
  name            = "kube-apiserver.service"
  private         = true
  files           = concat(local.launchers.kube-apiserver, local.api_server_inputs)
  needs           = concat([local.etcd_quorum, local.etcd_snapshot], local.static_pod_needs[each.key], lookup(local.handed_over, "${each.key}/kube-apiserver", []))
  watches         = local.kubeadm ? ["manifest of kube-apiserver on ${each.value.fqdn}"] : null
  flag_files      = local.flag_files.kube-apiserver
  wipe_on_destroy = local.kubeadm ? ["${local.manifests}/kube-apiserver.yaml"] : null
  timeout         = var.timeout

  # On an empty etcd each would create the range of Service addresses, and in 1.33 those that lose exit.
  start_group = "the API servers of ${var.name}"

  unit = local.kubeadm ? local.static_pod_units.kube-apiserver : templatefile("${path.module}/units/daemon.service.tera", {
    description = "Kubernetes API server"
    after       = ["etcd.service"]
    settings    = ["Type=notify", "TimeoutStartSec=0"]
    program     = "${local.bin}/kube-apiserver"
    arguments   = local.arguments.kube-apiserver[each.key]
  })

  lifecycle {
    precondition {
      code          = "refused-setting"
      condition     = local.authorizes
      error_message = "The API server's authorization-mode must have both Node and RBAC: kubelets and controllers get their rights from them, and with the flag removed everyone may do anything. Add to \"Node,RBAC\", or give an authorization-config."
      suggest       = { given = try(split(",", local.spelt_flags.kube-apiserver["authorization-mode"]), []), among = ["Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny"] }
    }

    precondition {
      code          = "refused-setting"
      condition     = contains(["0.0.0.0", "::"], coalesce(lookup(local.spelt_flags.kube-apiserver, "bind-address", null), "0.0.0.0"))
      error_message = "The API server must listen on every address: workers and pods reach it at its node's, and the node's own programs on loopback. Remove bind-address."
    }
  }
}

resource "kubernetes_cluster" "this" {
  name        = var.name
  endpoint    = coalesce(var.platform.api_url, "https://${local.steady_api_name}:${var.platform.api_port}")
  ca_cert_pem = local.bundles.kubernetes
  ca_key_pem  = local.signers.kubernetes.key_pem
  via         = var.platform.tunnel ? [for node in local.controllers : node.fqdn] : []
  etcd_id     = etcd_cluster.this.id

  encryption_key_digest = local.encryption_key_digest

  lifecycle {
    precondition {
      code          = "fixed-setting"
      condition     = local.api_keeps_its_controller
      error_message = "${local.steady_api_name} is the API's address, and this plan leaves no controller there. Keep that node, or first move api_name to another address."
    }
  }
}

resource "kubernetes_api" "node" {
  for_each = local.controllers

  cluster = kubernetes_cluster.this.id
  host    = var.hosts[each.key]
  service = "kube-apiserver.service"
  units   = contains(each.value.roles, "etcd") ? ["etcd.service"] : null
  port    = local.api_port
  version = local.kubernetes_version
  timeout = var.timeout
}

resource "host_service" "kube_controller_manager" {
  for_each = local.controllers

  host            = var.hosts[each.key]
  name            = "kube-controller-manager.service"
  private         = true
  files           = concat(local.launchers.kube-controller-manager, local.controller_manager_inputs)
  needs           = compact(flatten([local.kubernetes_api, local.kubeadm ? "service kubelet.service on ${each.value.fqdn}" : "", lookup(local.handed_over, "${each.key}/kube-controller-manager", [])]))
  watches         = local.kubeadm ? ["manifest of kube-controller-manager on ${each.value.fqdn}"] : null
  flag_files      = local.flag_files.kube-controller-manager
  wipe_on_destroy = local.kubeadm ? ["${local.manifests}/kube-controller-manager.yaml"] : null
  timeout         = var.timeout

  unit = local.kubeadm ? local.static_pod_units.kube-controller-manager : templatefile("${path.module}/units/daemon.service.tera", {
    description = "Kubernetes controller manager"
    after       = ["kube-apiserver.service"]
    settings    = []
    program     = "${local.bin}/kube-controller-manager"
    arguments   = local.arguments.kube-controller-manager[each.key]
  })

  lifecycle {
    precondition {
      code          = "refused-setting"
      condition     = strcontains(coalesce(lookup(local.spelt_flags.kube-controller-manager, "controllers", null), "*"), "*")
      error_message = "The controller manager would run only the `controllers` that are listed, and nothing would make or mend pods. Start the list with \"*,\", and turn one off with \"-NAME\"."
    }
  }
}

resource "host_service" "kube_scheduler" {
  for_each = local.controllers

  host            = var.hosts[each.key]
  name            = "kube-scheduler.service"
  private         = true
  files           = concat(local.launchers.kube-scheduler, local.api_clients.scheduler.files)
  needs           = compact(flatten([local.kubernetes_api, local.kubeadm ? "service kubelet.service on ${each.value.fqdn}" : "", lookup(local.handed_over, "${each.key}/kube-scheduler", [])]))
  watches         = local.kubeadm ? ["manifest of kube-scheduler on ${each.value.fqdn}"] : null
  flag_files      = local.flag_files.kube-scheduler
  wipe_on_destroy = local.kubeadm ? ["${local.manifests}/kube-scheduler.yaml"] : null
  timeout         = var.timeout

  unit = local.kubeadm ? local.static_pod_units.kube-scheduler : templatefile("${path.module}/units/daemon.service.tera", {
    description = "Kubernetes scheduler"
    after       = ["kube-apiserver.service"]
    settings    = []
    program     = "${local.bin}/kube-scheduler"
    arguments   = local.arguments.kube-scheduler[each.key]
  })
}
