"""Arrays, images, labels and weights as files. Each loads its library on first use."""
