"""Files that users write or collect themselves: scenes, labels and small tables."""
