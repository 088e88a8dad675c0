# A security group for each job, and only the traffic between them that the cluster needs.

locals {
  groups = toset(concat(["node", "etcd", "controller", "kubelet"], local.bastion ? ["bastion"] : [], [for name in keys(local.balancers) : "${name}-api"]))

  node_groups = {
    for name, node in local.nodes :
    name => setunion(["node"], setintersection(node.roles, ["etcd", "controller"]), node.roles == toset(["etcd"]) ? [] : ["kubelet"])
  }

  # To a group, from a group or a range.
  ingress = concat(
    [for range in var.admin_cidrs : { to = local.bastion ? "bastion" : "node", from = range, ports = [22, 22] }],
    [for _ in local.bastion ? [1] : [] : { to = "node", from = "bastion", ports = [22, 22] }],
    [
      { to = "etcd", from = "etcd", ports = [2379, 2380] },
      { to = "etcd", from = "controller", ports = [2379, 2379] },
      { to = "controller", from = "kubelet", ports = [6443, 6443] },
      { to = "kubelet", from = "controller", ports = [10250, 10250] },
    ],
    [for name in keys(local.balancers) : { to = "controller", from = "${name}-api", ports = [6443, 6443] }],
    [for from in concat(["kubelet"], var.access == "private" ? var.admin_cidrs : []) : { to = var.api == "nlb" ? "internal-api" : "controller", from = from, ports = [6443, 6443] }],
    [for range in var.api_cidrs : { to = "public-api", from = range, ports = [6443, 6443] }],
    {
      routed = [
        { to = "kubelet", from = cidrsubnet(var.pod_cidr, 0, 0), protocol = "-1" },
        # A node that calls a Service reaches its pods from the node's own address.
        { to = "kubelet", from = "kubelet", protocol = "-1" },
      ]
      flannel = [{ to = "kubelet", from = "kubelet", protocol = "udp", ports = [8472, 8472] }]
      none    = [{ to = "kubelet", from = "kubelet", protocol = "-1" }]
    }[coalesce(var.pod_network, "routed")],
  )
}

resource "aws_security_group" "this" {
  for_each = local.groups

  name_prefix = "${var.name}-${each.key}-"
  description = "${var.name}: ${each.key}"
  vpc_id      = local.vpc_id
  tags        = local.tags
}

resource "aws_vpc_security_group_ingress_rule" "this" {
  for_each = {
    for key, rules in { for rule in local.ingress : "${rule.to}/${rule.from}/${try(rule.ports[0], "all")}" => rule... } : key => rules[0]
  }

  security_group_id            = aws_security_group.this[each.value.to].id
  ip_protocol                  = try(each.value.protocol, "tcp")
  from_port                    = try(each.value.ports[0], null)
  to_port                      = try(each.value.ports[1], null)
  cidr_ipv4                    = contains(local.groups, each.value.from) ? null : each.value.from
  referenced_security_group_id = contains(local.groups, each.value.from) ? aws_security_group.this[each.value.from].id : null
}

# Nodes pull images from anywhere. The others only pass traffic on to them.
resource "aws_vpc_security_group_egress_rule" "this" {
  for_each = merge(
    { node = null },
    { for name in local.bastion ? ["bastion"] : [] : name => { to = "node", port = 22 } },
    { for name in keys(local.balancers) : "${name}-api" => { to = "controller", port = 6443 } },
  )

  security_group_id            = aws_security_group.this[each.key].id
  ip_protocol                  = each.value == null ? "-1" : "tcp"
  from_port                    = try(each.value.port, null)
  to_port                      = try(each.value.port, null)
  cidr_ipv4                    = each.value == null ? "0.0.0.0/0" : null
  referenced_security_group_id = each.value == null ? null : aws_security_group.this[each.value.to].id
}
