"""Saving checkpoints, resuming from them, and exporting them as models."""
