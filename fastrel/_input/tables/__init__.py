"""Finding the table in a file, whatever program saved it."""
