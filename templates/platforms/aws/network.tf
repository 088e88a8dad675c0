# The VPC: a public subnet in each zone and, unless the nodes are public, a private one behind NAT.

locals {
  new_vpc       = var.vpc == null
  zones         = !local.new_vpc ? [] : var.zones != null ? var.zones : terraform_data.zones[0].input
  private_zones = var.access == "public" ? [] : local.zones

  vpc_id         = local.new_vpc ? aws_vpc.this[0].id : var.vpc.id
  public_subnets = local.new_vpc ? aws_route_table_association.public[*].subnet_id : var.vpc.public_subnet_ids
  node_subnets   = !local.new_vpc ? var.vpc.subnet_ids : var.access == "public" ? local.public_subnets : aws_route_table_association.private[*].subnet_id
  node_tables    = !local.new_vpc ? var.vpc.route_table_ids : var.access == "public" ? aws_route_table.public[*].id : aws_route_table.private[*].id
}

data "aws_availability_zones" "all" {
  count = local.new_vpc && var.zones == null ? 1 : 0

  state = "available"

  filter {
    name   = "zone-type"
    values = ["availability-zone"]
  }
}

# The zones that the cluster was first given. They stay when the region gains a zone or one is impaired.
resource "terraform_data" "zones" {
  count = length(data.aws_availability_zones.all)

  input = slice(data.aws_availability_zones.all[0].names, 0, min(3, length(data.aws_availability_zones.all[0].names)))

  lifecycle {
    ignore_changes = [input]
  }
}

resource "aws_vpc" "this" {
  count = local.new_vpc ? 1 : 0

  cidr_block           = var.vpc_cidr
  enable_dns_hostnames = true
  tags                 = local.tags
}

resource "aws_internet_gateway" "this" {
  count = local.new_vpc ? 1 : 0

  vpc_id = local.vpc_id
  tags   = local.tags
}

resource "aws_subnet" "public" {
  count = length(local.zones)

  vpc_id            = local.vpc_id
  availability_zone = local.zones[count.index]
  cidr_block        = cidrsubnet(var.vpc_cidr, 4, count.index)
  tags              = local.tags
}

resource "aws_route_table" "public" {
  count = local.new_vpc ? 1 : 0

  vpc_id = local.vpc_id
  tags   = local.tags
}

resource "aws_route" "internet" {
  count = local.new_vpc ? 1 : 0

  route_table_id         = aws_route_table.public[0].id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.this[0].id
}

# Whatever takes its subnet from here has a way out by then, and goes before the gateway does.
resource "aws_route_table_association" "public" {
  count = length(local.zones)

  subnet_id      = aws_subnet.public[count.index].id
  route_table_id = aws_route.internet[0].route_table_id
}

resource "aws_subnet" "private" {
  count = length(local.private_zones)

  vpc_id            = local.vpc_id
  availability_zone = local.zones[count.index]
  cidr_block        = cidrsubnet(var.vpc_cidr, 4, 8 + count.index)
  tags              = local.tags
}

resource "aws_eip" "nat" {
  count = length(local.private_zones)

  tags = local.tags
}

resource "aws_nat_gateway" "this" {
  count = length(local.private_zones)

  subnet_id     = local.public_subnets[count.index]
  allocation_id = aws_eip.nat[count.index].id
  tags          = local.tags
}

resource "aws_route_table" "private" {
  count = length(local.private_zones)

  vpc_id = local.vpc_id
  tags   = local.tags
}

resource "aws_route" "nat" {
  count = length(local.private_zones)

  route_table_id         = aws_route_table.private[count.index].id
  destination_cidr_block = "0.0.0.0/0"
  nat_gateway_id         = aws_nat_gateway.this[count.index].id
}

resource "aws_route_table_association" "private" {
  count = length(local.private_zones)

  subnet_id      = aws_subnet.private[count.index].id
  route_table_id = aws_route.nat[count.index].route_table_id
}

# The VPC carries pods' traffic between subnets.
resource "aws_route" "pods" {
  for_each = {
    for pair in setproduct(keys(module.kubernetes.pod_ranges), range(length(local.node_tables))) :
    "${pair[0]}/${pair[1]}" => { node = pair[0], table = pair[1] }
  }

  route_table_id         = local.node_tables[each.value.table]
  destination_cidr_block = module.kubernetes.pod_ranges[each.value.node]
  network_interface_id   = aws_instance.node[each.value.node].primary_network_interface_id
  rollout                = module.topology.nodes[each.value.node].rollout
}
