#include ssh_variables.tf
