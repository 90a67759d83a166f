"""What verl needs to train on a machine with no GPU."""
