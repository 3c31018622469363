"""The one training loop, with its optimiser, interventions and gradient engines."""
