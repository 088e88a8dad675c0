# The shape of `chain`, in the random plugin: four dependent resources for each of 250 nodes.
locals {
  names = toset([for n in range(250) : format("node-%05d", n)])
}

resource "random_pet" "machine" {
  for_each = local.names
  keepers  = { of = each.key }
}

resource "random_pet" "record" {
  for_each = local.names
  keepers  = { of = random_pet.machine[each.key].id }
}

resource "random_pet" "asset" {
  for_each = local.names
  keepers  = { of = random_pet.record[each.key].id }
}

resource "random_pet" "service" {
  for_each = local.names
  keepers  = { of = random_pet.asset[each.key].id }
}
