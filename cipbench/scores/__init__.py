"""How close draws come to the truth and to the reference posterior."""
