"""Says which figures there are, and draws them."""
