"""The scripted teacher, its demonstrations, and a small model to start from."""
