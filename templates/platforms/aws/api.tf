# DNS, and the load balancers in front of the API servers.

locals {
  zone_id = var.route53 == null ? aws_route53_zone.this[0].id : var.route53.zone_id

  balancers = merge(
    { for _ in var.api == "nlb" ? [1] : [] : "internal" => local.node_subnets },
    { for _ in length(var.api_cidrs) > 0 ? [1] : [] : "public" => local.public_subnets },
  )

  controllers = [for name, node in local.nodes : name if contains(node.roles, "controller")]
}

# Both kinds of endpoint use one name, so the nodes would lose the API between deleting one and creating the other.
resource "terraform_data" "api" {
  input = var.api

  lifecycle {
    ignore_changes = [input]

    postcondition {
      condition     = self.input == var.api
      error_message = "The cluster was made with api = \"${self.input}\", which can't be changed while it runs. Set it back."
    }
  }
}

resource "aws_route53_zone" "this" {
  count = var.route53 == null ? 1 : 0

  name    = module.topology.domain
  comment = "The nodes of ${var.name}"
  tags    = local.tags

  vpc {
    vpc_id = local.vpc_id
  }
}

module "dns" {
  source = "kprov/dns"

  enabled   = false
  nodes     = module.topology.nodes
  addresses = local.addresses
  api_names = var.api == "dns" ? module.kubernetes.api_names : {}
  etcd_name = var.etcd_discovery == "srv" ? module.topology.etcd_name : null
}

module "route53" {
  source = "kprov/route53"

  zone_id = local.zone_id
  records = module.dns.records
  nodes   = module.topology.nodes
}

resource "aws_lb" "api" {
  for_each = local.balancers

  load_balancer_type               = "network"
  internal                         = each.key == "internal"
  subnets                          = each.value
  security_groups                  = [aws_security_group.this["${each.key}-api"].id]
  enable_cross_zone_load_balancing = true
  tags                             = local.tags
}

resource "aws_lb_target_group" "api" {
  for_each = local.balancers

  vpc_id               = local.vpc_id
  port                 = 6443
  protocol             = "TCP"
  deregistration_delay = 30
  tags                 = local.tags

  # Otherwise a controller could not reach the API when the balancer picks that same controller.
  preserve_client_ip = false

  health_check {
    protocol            = "HTTPS"
    path                = "/readyz"
    interval            = 10
    timeout             = 5
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "api" {
  for_each = local.balancers

  load_balancer_arn = aws_lb.api[each.key].arn
  port              = 6443
  protocol          = "TCP"
  tags              = local.tags

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.api[each.key].arn
  }
}

resource "aws_lb_target_group_attachment" "api" {
  for_each = { for pair in setproduct(keys(local.balancers), local.controllers) : join("/", pair) => pair }

  target_group_arn = aws_lb_listener.api[each.value[0]].default_action[0].target_group_arn
  target_id        = aws_instance.node[each.value[1]].id
  rollout          = module.topology.nodes[each.value[1]].rollout
}

moved {
  from = aws_route53_record.api[0]
  to   = aws_route53_record.api["api"]
}

resource "aws_route53_record" "api" {
  for_each = { for suffix, name in module.kubernetes.api_names : "api${suffix}" => name if var.api == "nlb" }

  zone_id = local.zone_id
  name    = each.value
  type    = "A"

  alias {
    name                   = aws_lb.api["internal"].dns_name
    zone_id                = aws_lb.api["internal"].zone_id
    evaluate_target_health = false
  }

  lifecycle {
    precondition {
      code          = "invalid-name"
      condition     = var.route53 != null || endswith(".${each.value}", ".${module.topology.domain}")
      error_message = "${each.value} is outside the cluster's zone, so its record would get another name. Choose an api_name under ${module.topology.domain}."
    }
  }
}
