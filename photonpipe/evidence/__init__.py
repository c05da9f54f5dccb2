"""From photons to log posteriors."""
