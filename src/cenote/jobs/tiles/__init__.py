"""A fully convolutional model over an array of any size, a tile at a time."""

from cenote.jobs.tiles.mapping import map_tiles

__all__ = ["map_tiles"]
