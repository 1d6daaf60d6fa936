"""Matrix products, masking and tiling. Nothing here knows an op."""
