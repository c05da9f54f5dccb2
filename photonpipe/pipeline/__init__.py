"""The one loop from a source to decisions, and its account of every frame."""
