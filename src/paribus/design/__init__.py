"""From a formula and a data source to the model's rows and columns."""
