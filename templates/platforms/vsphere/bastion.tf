#include bastion.tf
