"""The numerical core. It operates on arrays, and does not depend on data frames, formulas or output."""
