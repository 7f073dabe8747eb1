"""The file format of saved models, and the conversion of a model to and from it."""
