"""What every source has in common: blocks of frames, control messages, and how sources are found."""
