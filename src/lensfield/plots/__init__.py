"""Every figure, and the reports."""
