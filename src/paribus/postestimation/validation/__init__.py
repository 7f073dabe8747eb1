"""Out-of-sample accuracy: on new rows, and by cross-validation."""
