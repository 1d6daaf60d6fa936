"""The primitives that ops are written in, and their tiles and kernels. Nothing here knows an op."""
