"""Reading the other party's program. Nothing here runs it, and all of its text is hostile."""
