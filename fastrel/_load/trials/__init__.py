"""From a table with a row for each trial to checked trials."""
