# DNS for the platforms whose users choose it.

variable "dns" {
  description = "Where kprov writes the cluster's records: an RFC 2136 `server` (with `port` and `tsig`), a zone `file`, or a `route53_zone_id`. `zone` defaults to the domain, and `via` names nodes to tunnel through. Null means that the names already resolve."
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
    condition     = var.dns == null ? true : alltrue([for name in var.dns.via : contains(keys(var.nodes), name)])
    error_message = "dns.via lists nodes to tunnel through. Use keys of nodes."
  }
}

variable "api_load_balancer" {
  description = "Whether api_name belongs to your own load balancer, which passes TCP port 6443 to the controllers. Otherwise the name points at every controller."
  change      = "in-place"
  type        = bool
  default     = false
  nullable    = false
}

locals {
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
  api_names = var.api_load_balancer ? {} : module.kubernetes.api_names
  etcd_name = var.etcd_discovery == "srv" ? module.topology.etcd_name : null
}

output "dns_records" {
  description = "The DNS records that the cluster needs, one value each."
  value       = module.dns.records
}
