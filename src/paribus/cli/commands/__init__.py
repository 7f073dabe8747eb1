"""The commands, with one module for each section of `paribus --help`."""
