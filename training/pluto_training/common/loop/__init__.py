"""The loop that trains dense heads, and the parts that the other loops share with it."""
