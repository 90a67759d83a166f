"""Sampling from verl's rollout servers, and sending them new weights."""
