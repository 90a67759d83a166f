"""What runs on each FSDP rank: the engine that scores and trains rows, and how rows are dealt to ranks."""
