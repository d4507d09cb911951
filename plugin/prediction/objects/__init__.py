"""Objects from the votes of their points: finding, comparing and describing them."""
