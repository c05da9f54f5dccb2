"""Plots and pages from logs."""
