"""The training loop, with its optimiser, interventions, forks and gradient engines."""
