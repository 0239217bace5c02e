"""From a table with a row for each person to checked item scores. `load.py` shows the steps."""
