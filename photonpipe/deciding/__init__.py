"""Evidence and a stopping rule, joined into something that takes frames and gives decisions."""
