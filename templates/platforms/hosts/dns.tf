#include dns.tf
