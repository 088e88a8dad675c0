# A cluster's DNS records in Route53. It is a module of its own so that a kprov without AWS never
# meets its resource type.

variable "zone_id" {
  description = "The hosted zone."
  change      = "in-place"
  type        = string
}

variable "ttl" {
  description = "The records' time to live, in seconds."
  change      = "in-place"
  type        = number
  default     = 30
  nullable    = false
}

variable "records" {
  description = "The records output of kprov/dns."
  change      = "in-place"
  type        = map(object({ node = string, name = string, type = string, value = string }))
}

variable "nodes" {
  description = "The nodes output of kprov/topology."
  change      = "in-place"
  type        = any
}

resource "aws_route53_value" "node" {
  for_each = var.records

  zone_id = var.zone_id
  name    = "${each.value.name}." # Whole, so that one outside the zone is refused.
  type    = each.value.type
  value   = each.value.value
  ttl     = var.ttl
  prune   = true
  rollout = var.nodes[each.value.node].rollout

  lifecycle {
    precondition {
      condition     = each.value.value != null
      error_message = "kprov writes the DNS records, so it needs an address for ${each.value.node}. Give the node one."
    }
  }
}
