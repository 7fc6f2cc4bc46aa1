"""The trainer and its parts: losses, optimizers, schedulers, CUDA graphs and collectives."""
