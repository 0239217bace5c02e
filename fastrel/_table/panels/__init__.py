"""From a long or wide table to each person's answers at each wave."""
