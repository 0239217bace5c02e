"""From a table with a row for each person to checked item scores. `load.py` shows the steps."""

from fastrel._input.items.load import ItemScores, load_items

__all__ = ["ItemScores", "load_items"]
