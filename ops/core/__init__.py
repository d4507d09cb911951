"""`SparseTensor`, its sites, and the kernel maps between sets of sites."""
