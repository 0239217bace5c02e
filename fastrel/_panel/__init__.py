"""Reliability at each wave of a panel (Biemer, Christ & Wiesen 2009)."""
