"""Teaching classes by example: the examples, and the classifier that is fitted to them."""
