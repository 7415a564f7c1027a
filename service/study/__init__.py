"""What a table means: its task, its subjects, and the columns that must stay out."""
