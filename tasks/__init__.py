"""The tasks that models are trained on, with their data, counterfactual pairs and scoring."""
