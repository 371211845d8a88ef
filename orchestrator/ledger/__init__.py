"""A party's own record of the attempts that it approved, and of the cases about them."""
