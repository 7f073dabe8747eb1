"""A fit's interpretation in sentences."""
