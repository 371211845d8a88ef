"""The simulator and the rehearsal. None of this is in the image."""
