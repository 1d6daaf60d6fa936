"""From a config to a checked plan and a `torch.nn.Module`."""
