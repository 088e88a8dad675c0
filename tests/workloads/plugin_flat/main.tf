# A thousand independent resources of the random plugin.
resource "random_pet" "name" {
  count  = 1000
  prefix = "node-${count.index}"
}
