"""The means of declaring an op."""
