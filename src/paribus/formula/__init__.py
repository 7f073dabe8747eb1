"""The formula language: one grammar for models, conditions and hypotheses."""
