"""Writers of a table layout in Markdown, LaTeX, Word and Excel. Each escapes users' text."""
