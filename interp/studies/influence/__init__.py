"""`interp influence`: which training examples changed a figure, and a check by retraining."""
