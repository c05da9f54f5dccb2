"""A bit-accurate emulator of single-photon cameras."""
