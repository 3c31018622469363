"""What is learned: data, labels, counterfactual pairs and features."""
