"""Pages, and their rendering for the terminal, Markdown and HTML. It knows no result type."""
