"""Teaching by example, which the Score and Explore tabs share."""
