"""`data build` and `data split`: long-document tasks from passage QA, and their split for training."""
