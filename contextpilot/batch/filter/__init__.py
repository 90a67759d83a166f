"""`contextpilot filter`: selects the tasks that a model solves sometimes."""
