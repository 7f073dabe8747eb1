"""Data frames, files, queries and Dask clusters, each as chunks of the selected columns."""
