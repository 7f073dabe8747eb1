"""The bootstrap, the jackknife and permutation tests."""
