"""Fine-tuning a zoo model on folders of photos."""
