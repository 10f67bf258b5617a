"""Runs compiled plans. Nothing here imports a graph, an op or a pass."""
