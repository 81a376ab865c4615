"""Dark, white and flat correction, and changes of geometry and bands."""
