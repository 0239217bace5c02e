"""Long or wide files of several waves, as checked arrays of people by waves by items."""
