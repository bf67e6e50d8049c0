"""Array types, compute devices, thread pools, memory limits and progress reporting."""
