"""Writing, reading and explaining a plan, and a party's standing policy."""
