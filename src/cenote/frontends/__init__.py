"""From other tools' networks to graphs, and back."""
