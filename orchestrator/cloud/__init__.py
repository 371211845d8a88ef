"""Starts and removes a Confidential Space VM, through `gcloud`. Neither party has to trust this."""
