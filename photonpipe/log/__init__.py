"""Logs and recordings in HDF5."""
