"""Reading the equations of a LaTeX manuscript, and checking them. Text is never evaluated."""
