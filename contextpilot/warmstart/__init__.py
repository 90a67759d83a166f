"""The scripted teacher, distillation of solved trials, and a small model to start from."""
