# DNS for the platforms whose users choose it.

variable "dns" {
  description = "Where kprov writes the cluster's records: an RFC 2136 `server` (with `port` and `tsig`), a zone `file`, or a `route53_zone_id`. `zone` defaults to the domain, and `via` names nodes to tunnel through. Null means that the names already resolve. Once kprov has written a cluster's records, it refuses to drop them or to move them to another zone, file or kind of place."
  change      = "in-place"
  type = object({
    zone   = optional(string)
    server = optional(string)
    port   = optional(number)
    tsig   = optional(object({ name = string, algorithm = optional(string), secret = string }))
    file   = optional(string)
    via    = optional(list(string), [])
    ttl    = optional(number)

    route53_zone_id = optional(string)
  })
  default = null

  validation {
    condition     = var.dns == null ? true : length([for place in [var.dns.server, var.dns.file, var.dns.route53_zone_id] : 1 if place != null]) == 1
    error_message = "Set exactly one of dns.server, dns.file and dns.route53_zone_id, or leave out dns if the names already resolve."
  }

  validation {
    condition     = var.dns == null ? true : alltrue([for name in var.dns.via : contains(keys(local.nodes), name)])
    error_message = "dns.via lists nodes to tunnel through. Use keys of nodes."
    suggest       = { given = var.dns.via, among = keys(local.nodes) }
  }

  validation {
    condition     = var.dns == null || var.domain != null
    error_message = "dns writes records under the cluster's domain. Set domain, or leave dns out."
  }
}

variable "api_load_balancer" {
  description = "Whether api_name belongs to your own load balancer, which passes TCP port 6443 to the controllers. Otherwise the name points at every controller. Turning it on later deletes those records, and so needs a waiver."
  change      = "in-place"
  type        = bool
  default     = false
  nullable    = false
}

locals {
  writes_api_records = var.dns != null && !var.api_load_balancer

  # Decided by the other two, since a zone's ID may be unknown at plan time.
  route53 = var.dns == null ? false : var.dns.server == null && var.dns.file == null
}

module "route53" {
  source = "kprov/route53"
  count  = local.route53 ? 1 : 0

  zone_id = var.dns.route53_zone_id
  ttl     = var.dns.ttl
  records = module.dns.records
  nodes   = module.topology.nodes
}

module "dns" {
  source = "kprov/dns"

  enabled = var.dns != null && !local.route53
  zone = var.dns == null ? null : {
    name   = coalesce(var.dns.zone, module.topology.domain)
    server = var.dns.server
    port   = var.dns.port
    tsig   = var.dns.tsig
    file   = var.dns.file
    via    = [for name in var.dns.via : module.topology.nodes[name].fqdn]
  }
  ttl = var.dns == null ? null : var.dns.ttl

  nodes     = module.topology.nodes
  addresses = local.addresses
  api_names = { for suffix, name in module.kubernetes.api_names : suffix => name if !var.api_load_balancer && !can(cidrnetmask("${name}/32")) }
  etcd_name = var.etcd_discovery == "srv" ? module.topology.etcd_name : null
}

data "stored_values" "dns" {
  for_each = {
    servers       = ["module.kubernetes.kubernetes_api.node", "service"]
    zone          = ["module.dns.dns_zone.this", "name"]
    file          = ["module.dns.dns_zone.this", "file"]
    names         = ["module.dns.dns_record.node", "name"]
    route53_zone  = ["module.route53[0].aws_route53_value.node", "zone_id"]
    route53_names = ["module.route53[0].aws_route53_value.node", "name"]
  }

  resource  = each.value[0]
  attribute = each.value[1]
}

locals {
  stored_dns  = { for name, stored in data.stored_values.dns : name => stored.values }
  record_keys = nonsensitive(keys(merge(local.stored_dns.names, local.stored_dns.route53_names)))
  moving_dns  = "It would delete the names that etcd's members and the workers connect to. Set it back, or first leave the present records where they are with `kprov state rm` of this module's `module.dns` or `module.route53`."
}

data "fixed_settings" "dns" {
  count = length(local.stored_dns.servers) > 0 && length(local.record_keys) > 0 ? 1 : 0

  cluster = var.name
  settings = concat(
    [{
      name    = "dns"
      value   = var.dns == null ? null : coalesce(var.dns.route53_zone_id, var.dns.file, "server")
      was     = distinct(concat(values(local.stored_dns.route53_zone), [for at, _ in local.stored_dns.zone : lookup(local.stored_dns.file, at, "server")]))
      instead = local.moving_dns
    }],
    var.dns == null || local.route53 ? [] : [{
      name    = "dns.zone"
      value   = lower(trimsuffix(coalesce(var.dns.zone, module.topology.domain), "."))
      was     = [for name in values(local.stored_dns.zone) : lower(trimsuffix(name, "."))]
      instead = local.moving_dns
    }],
    var.dns == null ? [] : [{
      name    = "api_load_balancer"
      value   = tostring(var.api_load_balancer)
      was     = anytrue([for key in local.record_keys : strcontains(key, "/api")]) ? ["false"] : []
      instead = "It would delete the records of api_name, which the workers connect to. First add your load balancer's address to that name, beside the controllers', and then waive this."
    }],
  )
}

output "dns_records" {
  description = "The DNS records that the cluster needs, one value each."
  value       = { for key, record in module.dns.records : key => record if var.domain != null || record.name != record.node }
}
