"""Ordering and error handling in the thread pool."""
