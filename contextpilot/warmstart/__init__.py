"""The scripted teachers, distillation of solved trials, and a small model to start from."""
