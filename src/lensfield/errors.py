"""The one exception that lensfield raises on purpose."""


class LensfieldError(ValueError):
    """A refusal. Its message names the cause and the remedy; the shell shows it and exits with status 2."""
