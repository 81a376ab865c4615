"""The Cube type, the files that hold one, and safe output."""
