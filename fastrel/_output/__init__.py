"""Text, plots and the HTML page. They take plain tables and arrays."""
