"""The configuration, and one function per command: the only place that joins the parts."""
