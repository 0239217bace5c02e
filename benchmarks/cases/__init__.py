"""The cases, one module for each analysis."""
