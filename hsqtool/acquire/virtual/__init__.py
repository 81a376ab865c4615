"""A simulated camera, filters and lights, and the samples that they look at."""
