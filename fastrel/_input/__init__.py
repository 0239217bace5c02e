"""From files and frames to checked arrays. Every refusal of bad input is here."""
