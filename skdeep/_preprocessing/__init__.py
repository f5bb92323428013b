"""Input validation, and the encoding of columns as visible units."""
