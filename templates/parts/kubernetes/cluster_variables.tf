#include cluster_variables.tf
