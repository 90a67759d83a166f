"""What a training run on GPUs would cost, from the settings and config.json alone. docs/planning.md has the method."""
