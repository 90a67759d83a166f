"""A task's document: its chunks, search over them, and compression of text."""
