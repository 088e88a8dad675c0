# What cannot change one node at a time, and so cannot change once there are nodes.

data "stored_values" "was" {
  for_each = {
    public     = ["aws_instance.node", "associate_public_ip_address"]
    own_vpc    = ["aws_vpc.this", "cidr_block"]
    vpc        = ["aws_security_group.this", "vpc_id"]
    zones      = ["aws_subnet.public", "availability_zone"]
    tables     = ["aws_route.pods", "route_table_id"]
    own_zone   = ["aws_route53_zone.this", "id"]
    api_zone   = ["aws_route53_record.api", "zone_id"]
    given_zone = ["terraform_data.hosted_zone", "input"]
  }

  resource  = each.value[0]
  attribute = each.value[1]
}

resource "terraform_data" "hosted_zone" {
  count = var.route53 == null ? 0 : 1

  input = var.route53.zone_id
}

locals {
  was       = { for name, stored in data.stored_values.was : name => stored.values }
  has_nodes = length(local.was.public) > 0

  old_zones  = [for at in range(8) : local.was.zones[tostring(at)] if contains(keys(local.was.zones), tostring(at))]
  old_tables = { for key, table in local.was.tables : split("/", key)[1] => table... }

  new_cluster = "make a new cluster with another name, and move the workloads to it"
}

# These are apart from the next, whose IDs may be unknown until apply.
data "fixed_settings" "network" {
  count = local.has_nodes ? 1 : 0

  cluster = var.name
  settings = concat(
    [{
      name    = "access"
      value   = var.access
      was     = contains(values(local.was.public), "true") ? ["public"] : ["private", "bastion"]
      instead = "public and private nodes are in different subnets, with different routes; \"private\" and \"bastion\" can be exchanged, and for anything else ${local.new_cluster}"
    }],
    !local.new_vpc ? [] : [
      {
        name    = "vpc_cidr"
        value   = var.vpc_cidr
        was     = values(local.was.own_vpc)
        instead = "a VPC's range is for its life: set it back, or ${local.new_cluster}"
      },
      {
        name    = "zones"
        value   = join(", ", [for at, zone in local.zones : zone if contains(keys(local.was.zones), tostring(at))])
        was     = [join(", ", local.old_zones)]
        instead = "keep the zones in their order, and add new ones at the end; a node's `zone` moves it to another"
      },
    ],
  )
}

data "fixed_settings" "surroundings" {
  count = local.has_nodes ? 1 : 0

  cluster = var.name
  settings = concat(
    [
      {
        name    = "vpc"
        value   = local.new_vpc ? null : var.vpc.id
        was     = length(local.was.own_vpc) > 0 ? [null] : distinct(values(local.was.vpc))
        instead = "nodes in two VPCs cannot reach each other: set it back, or ${local.new_cluster}"
      },
      {
        name    = "route53"
        value   = var.route53 == null ? null : var.route53.zone_id
        was     = length(local.was.own_zone) > 0 ? [null] : concat(values(local.was.given_zone), values(local.was.api_zone))
        instead = "every node would lose its names at once: set it back, or ${local.new_cluster}"
      },
    ],
    [
      for at, tables in local.old_tables : {
        name    = "vpc.route_table_ids.${at}"
        value   = try(var.vpc.route_table_ids[tonumber(at)], null)
        was     = distinct(tables)
        instead = "pods would lose their routes: keep the tables in their order, and add new ones at the end"
      } if !local.new_vpc
    ],
  )
}
