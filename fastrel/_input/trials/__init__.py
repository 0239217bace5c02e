"""From a table with one row per trial to checked trials."""
