"""What a model loses or gains when an activation is changed."""
