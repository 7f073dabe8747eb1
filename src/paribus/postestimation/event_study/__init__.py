"""Event studies of a treatment that units adopt at different times."""
