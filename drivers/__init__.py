"""Cameras and file formats, one module each."""
