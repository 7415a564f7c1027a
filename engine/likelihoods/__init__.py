"""One class for each likelihood, with its value, gradient and curvature; fits and their errors."""
