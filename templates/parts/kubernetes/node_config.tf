# node_config: the cluster's settings, a pool's and a node's own, put together for each node.

locals {
  # Each place where settings are written, from the widest to the narrowest.
  node_config_places = {
    for name, node in var.nodes : name => compact([
      "node_config",
      nonsensitive(node.pool_node_config == null) ? "" : "pools.${try(coalesce(node.pool), name)}.node_config",
      nonsensitive(node.node_config == null) ? "" : "nodes.${name}.node_config",
    ])
  }
  node_config_takers = merge(
    { node_config = keys(var.nodes) },
    { for name, pool in var.pools : "pools.${name}.node_config" => [] if nonsensitive(pool.node_config != null) },
    transpose(local.node_config_places),
  )

  written_node_configs = {
    for place, names in local.node_config_takers :
    place => { node_config = var.node_config, pools = try(var.nodes[names[0]].pool_node_config, var.pools[split(".", place)[1]].node_config, null), nodes = try(var.nodes[names[0]].node_config, null) }[split(".", place)[0]]
  }

  # Secrets are marked here, whether or not the user has. An index picks a value without the other one's marks.
  # Names lose a mark that they have from the whole, since the plan has to show what restarts.
  node_configs = {
    for place, config in local.written_node_configs : place => {
      sysctls        = config.sysctls
      kernel_modules = nonsensitive(config.kernel_modules)
      packages       = nonsensitive(config.packages)
      trusted_cas    = config.trusted_cas

      files = {
        for path in nonsensitive(keys(config.files)) : path => try(merge(
          { for key in ["mode", "owner", "group", "restarts"] : key => nonsensitive(config.files[path][key]) },
          {
            for key in ["content", "content_base64"] :
            key => [config.files[path][key], sensitive(config.files[path][key])][nonsensitive(can(regex("[0-3]$", config.files[path].mode))) ? 1 : 0]
          },
        ), null)
      }
      registry_mirrors = {
        for registry, urls in nonsensitive(config.registry_mirrors) :
        registry => try([for url in urls : [url, sensitive(url)][strcontains(url, "@") ? 1 : 0]], urls)
      }
      registry_credentials = {
        for host, login in nonsensitive(config.registry_credentials) :
        host => try({ username = nonsensitive(login).username, password = sensitive(login.password) }, null)
      }
      proxy = one([
        for proxy in [nonsensitive(config.proxy)] : {
          http     = [proxy.http, sensitive(proxy.http)][nonsensitive(strcontains(coalesce(proxy.http, "-"), "@")) ? 1 : 0]
          https    = [proxy.https, sensitive(proxy.https)][nonsensitive(strcontains(coalesce(proxy.https, "-"), "@")) ? 1 : 0]
          no_proxy = nonsensitive(proxy.no_proxy)
          services = nonsensitive(proxy.services)
        }
        if proxy != null
      ])
    }
  }
  node_layers = { for name, places in local.node_config_places : name => [for place in places : local.node_configs[place]] }

  # An etcd member of its own pulls no images.
  registry_mirrors     = { for name, _ in local.kubelets : name => merge(local.node_layers[name][*].registry_mirrors...) }
  registry_credentials = { for name, _ in local.kubelets : name => merge(local.node_layers[name][*].registry_credentials...) }

  managed_units = distinct(concat(flatten(values(local.own_units)), [
    "containerd.service", "kube-proxy.service", "pod-routes.service",
  ]))

  # It fetches an issuer's keys itself. Other callers of the outside world are pods, which have settings of their own.
  api_server_trusts_os = var.oidc == null ? false : var.oidc.ca_cert_pem == null
}

resource "host_settings" "node" {
  for_each = var.nodes

  host           = var.hosts[each.key]
  sysctls        = merge(local.node_layers[each.key][*].sysctls...)
  kernel_modules = flatten(local.node_layers[each.key][*].kernel_modules)
  packages       = flatten(local.node_layers[each.key][*].packages)
  files          = merge(local.node_layers[each.key][*].files...)
  trusted_cas    = flatten(local.node_layers[each.key][*].trusted_cas)

  registry_mirrors     = lookup(local.registry_mirrors, each.key, {})
  registry_credentials = lookup(local.registry_credentials, each.key, {})

  proxy            = lookup(local.proxies, each.key, null)
  proxy_exceptions = can(local.proxies[each.key]) ? local.proxy_exceptions[each.key] : null

  trust_readers   = compact([can(local.kubelets[each.key]) ? "containerd.service" : "", local.api_server_trusts_os ? "kube-apiserver.service" : ""])
  managed_units   = local.managed_units
  kept_sysctls    = keys(local.required_sysctls)
  before_packages = "${local.bin}/install-programs apply ${join(" ", local.host_programs[each.key])}"
  needs           = ["file ${local.bin}/install-programs on ${each.value.fqdn}"]
  timeout         = var.timeout

  depends_on = [data.host_settings_check.place]

  lifecycle {
    precondition {
      code          = "bad-node-config"
      condition     = !(var.control_plane == "kubeadm" && can(local.proxied_api_servers[each.key]) && local.proxy_has_login[each.key])
      error_message = "The API server of ${each.key} would use a proxy with a login, and kubeadm would copy that into a pod that others can read. Use a proxy that needs none, or put the OIDC issuer's host in proxy.no_proxy and leave kube-apiserver out of proxy.services."
    }
  }
}
