"""The checks that a training run passes before it starts any process."""
