# The proxy of each node, who uses it, and what is reached without it.

locals {
  proxy_layers = { for name, layers in local.node_layers : name => [for layer in layers : layer.proxy if nonsensitive(layer.proxy != null)] }

  proxy_parts = {
    for name, layers in local.proxy_layers : name => {
      http     = try(coalesce(reverse(layers[*].http)...), null)
      https    = try(coalesce(reverse(layers[*].https)...), null)
      no_proxy = flatten(layers[*].no_proxy)
      services = flatten(layers[*].services)
    }
    if length(layers) > 0
  }
  proxy_has_login = {
    for name, _ in var.nodes :
    name => nonsensitive(anytrue([for key in ["http", "https"] : try(strcontains(local.proxy_parts[name][key], "@"), false)]))
  }

  oidc_host = try(lower(regex("^https://([^/:]+)", var.oidc.issuer_url)[0]), null)
  proxied_api_servers = {
    for name, proxy in local.proxy_parts : name => true
    if can(local.controllers[name]) && nonsensitive(
      length(setintersection(proxy.services, ["kube-apiserver", "kube-apiserver.service"])) > 0 ||
      try(!anytrue([for entry in concat(proxy.no_proxy, local.node_domains) : endswith(".${local.oidc_host}", ".${lower(trimprefix(entry, "."))}")]), false)
    )
  }

  proxies = {
    for name, proxy in local.proxy_parts : name => merge(proxy, {
      services = concat(proxy.services, compact([
        can(local.kubelets[name]) ? "containerd.service" : "",
        can(local.proxied_api_servers[name]) ? "kube-apiserver.service" : "",
        var.platform.flatcar ? "update-engine.service" : "",
      ]))

      # An API server calls every kubelet, so it has to restart for a range that is new. Others need not.
      no_proxy = concat(proxy.no_proxy, can(local.proxied_api_servers[name]) ? concat(local.node_domains, local.kubelet_ranges) : [])
    })
  }

  # Nodes are covered by domains and ranges, which stay the same as nodes come and go, and stay few.
  node_domains = distinct(concat(compact([local.domain_suffix]), [
    for node in local.named_nodes : try(regex("^[^.]+(\\..+\\..+)$", node.fqdn)[0], node.fqdn)
    if var.domain == null || !endswith(node.fqdn, local.domain_suffix)
  ]))
  node_subnets = {
    for length in [24, 16] :
    length => sort(distinct([for address in var.addresses : cidrsubnet("${address}/${length}", 0, 0) if address != null]))
    if var.platform.static_addresses && length(local.proxy_parts) > 0
  }
  node_ranges = (
    length(var.platform.node_ranges) > 0 ? var.platform.node_ranges :
    try(local.node_subnets[length(local.node_subnets[24]) > 16 ? 16 : 24], [])
  )

  # Where a platform hands out the addresses, they are private ones.
  kubelet_ranges = coalescelist(local.node_ranges, ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"])

  cluster_exceptions = concat(
    ["localhost", "127.0.0.1", "127.0.0.0/8", "::1", "169.254.169.254"],
    [".svc", ".${var.cluster_domain}", local.pod_cidr, local.service_cidr, var.api_name],
    local.former_api_names, local.node_domains, local.node_ranges,
  )
  proxy_exceptions = {
    for name, _ in local.proxies :
    name => concat(local.cluster_exceptions, compact([name, var.nodes[name].fqdn, var.addresses[name]]))
  }
}
