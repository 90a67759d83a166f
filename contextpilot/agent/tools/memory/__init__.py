"""The memory tools, and how memories are linked to each other."""
