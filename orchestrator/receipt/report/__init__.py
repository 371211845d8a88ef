"""A receipt and a view as one page that a non-specialist can read."""
