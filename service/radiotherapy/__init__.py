"""Image distances, patient matching and treatment plans: their files, runs and reports."""
