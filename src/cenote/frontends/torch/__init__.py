"""PyTorch's modules as cenote models."""
