"""Region statistics and figures."""
