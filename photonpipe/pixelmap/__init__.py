"""From sensor pixels to model inputs: region, binning, orientation and calibration."""
