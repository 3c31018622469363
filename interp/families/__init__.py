"""What each kind of task brings: its spectra, its measures and its report sections."""
