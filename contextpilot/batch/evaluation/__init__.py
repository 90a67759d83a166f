"""`contextpilot eval`: a model's accuracy and cost, beside a baseline."""
