"""Keys, workspaces and versioned files."""
