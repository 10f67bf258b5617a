"""PyTorch's graphs as cenote's: the `torch.compile` backend, and `from_torch`."""
