"""The summary layouts of other programs, with their labels and rounding rules."""
