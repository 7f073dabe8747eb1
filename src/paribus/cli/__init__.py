"""The command line. Commands compute nothing themselves, and import the library lazily, so that help is fast."""

from paribus.cli.app import main

__all__ = ["main"]
