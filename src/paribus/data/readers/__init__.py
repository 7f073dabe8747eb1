"""Read selected columns of data files, with their labels, notes and ambiguities."""

from paribus.data.readers.metadata import AmbiguousColumnWarning
from paribus.data.readers.reader import read, scan

__all__ = ["AmbiguousColumnWarning", "read", "scan"]
