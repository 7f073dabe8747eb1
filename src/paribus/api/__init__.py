"""The public classes and functions, which import each package lazily."""
