"""From the user's data to the arrays that each kind of analysis computes on."""
